quire_layer(engine
  SOURCES channel.cpp engine.cpp request.cpp logits.cpp loop.cpp sampler.cpp stream.cpp survey.cpp tenants.cpp validate.cpp
          tiles.cpp setup/devices.cpp setup/plan.cpp setup/settings.cpp setup/stored_model.cpp
  USES text scheduler executor kv_transfer)
# These loops run over the whole vocabulary, and rely on the vectoriser.
set_source_files_properties(logits.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")
