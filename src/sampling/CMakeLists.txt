quire_layer(sampling SOURCES grammar_mask.cpp ngram_proposer.cpp reply_sampler.cpp USES spec)
