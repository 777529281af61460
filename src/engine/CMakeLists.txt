quire_layer(engine
  SOURCES channel.cpp engine.cpp job.cpp logits.cpp lookup.cpp loop.cpp patch_inputs.cpp runner.cpp sampler.cpp steering.cpp
          stream.cpp survey.cpp tenants.cpp validate.cpp views.cpp
          setup/devices.cpp setup/plan.cpp setup/settings.cpp setup/stored_model.cpp
          transfers/fetch.cpp transfers/handovers.cpp transfers/outside.cpp transfers/page_copier.cpp
          transfers/restorer.cpp transfers/saver.cpp transfers/transfers.cpp
  USES text scheduler models kv_transfer)
# These loops run over the whole vocabulary, and rely on the vectoriser.
set_source_files_properties(logits.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")
