find_package(CURL 7.87 REQUIRED)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET GLOBAL hiredis)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

quire_layer(tiers
  SOURCES addresses.cpp deleter.cpp deletion.cpp deletion_journal.cpp disk_tier.cpp health.cpp keys.cpp ledger.cpp
          page_format.cpp peer.cpp record.cpp record_folder.cpp search.cpp store_tier.cpp watchdog.cpp workers.cpp
  USES base
  PRIVATE CURL::libcurl PkgConfig::hiredis PkgConfig::xxhash)
