quire_layer(engine
  SOURCES channel.cpp drafter.cpp engine.cpp engine_core.cpp engine_thread.cpp loading_progress.cpp pin_keeper.cpp
          pooler.cpp request.cpp status.cpp stream.cpp survey.cpp tenants.cpp tiles.cpp validate.cpp setup/backends.cpp setup/decode_speed.cpp
          setup/devices.cpp setup/digest_store.cpp setup/draft_choice.cpp setup/host_share.cpp setup/memory_manager.cpp
          setup/model_identity.cpp setup/model_stages.cpp setup/plan.cpp setup/planner.cpp setup/preflight.cpp
          setup/settings.cpp setup/sharing.cpp setup/step_sizes.cpp setup/stored_model.cpp setup/weight_list.cpp
          setup/what_if.cpp
  USES text scheduler executor kv_transfer)
