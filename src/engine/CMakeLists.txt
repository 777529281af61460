quire_layer(engine
  SOURCES channel.cpp engine.cpp engine_core.cpp engine_thread.cpp loading_progress.cpp request.cpp status.cpp stream.cpp survey.cpp tenants.cpp
          tiles.cpp validate.cpp setup/devices.cpp setup/plan.cpp setup/preflight.cpp setup/settings.cpp
          setup/stored_model.cpp
          setup/digest_store.cpp setup/model_identity.cpp setup/weight_list.cpp
  USES text scheduler executor kv_transfer)
