find_package(CURL 7.87 REQUIRED)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET GLOBAL hiredis)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

quire_layer(kv_transfer
  SOURCES fetch.cpp handovers.cpp host_saver.cpp host_tier.cpp page_copier.cpp postponed_saves.cpp restorer.cpp
          saver.cpp tier_connector.cpp tier_set.cpp
          tiers/addresses.cpp tiers/deleter.cpp tiers/deletion.cpp tiers/deletion_journal.cpp tiers/disk_tier.cpp
          tiers/health.cpp tiers/keys.cpp tiers/ledger.cpp tiers/page_format.cpp tiers/peer.cpp tiers/record.cpp
          tiers/record_folder.cpp tiers/search.cpp tiers/store_tier.cpp tiers/watchdog.cpp tiers/io_threads.cpp
  USES scheduler backend
  PRIVATE CURL::libcurl PkgConfig::hiredis PkgConfig::xxhash)
