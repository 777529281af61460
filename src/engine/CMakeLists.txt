quire_layer(engine
  SOURCES channel.cpp devices.cpp engine.cpp job.cpp logits.cpp lookup.cpp loop.cpp patch_inputs.cpp plan.cpp runner.cpp
          sampler.cpp settings.cpp steering.cpp stored_model.cpp stream.cpp survey.cpp tenants.cpp validate.cpp views.cpp
          transfers/fetch.cpp transfers/handovers.cpp transfers/outside.cpp transfers/page_copier.cpp
          transfers/restorer.cpp transfers/saver.cpp transfers/transfers.cpp
  USES base formats text cache scheduler backend models tiers)
# These loops run over the whole vocabulary, and rely on the vectoriser.
set_source_files_properties(logits.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")
