quire_layer(sampling SOURCES grammar_mask.cpp model_proposer.cpp ngram_proposer.cpp reply_sampler.cpp USES spec)
