find_package(CURL 7.87 REQUIRED)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET GLOBAL hiredis)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

quire_layer(tiers
  SOURCES addresses.cpp disk_tier.cpp health.cpp keys.cpp page_format.cpp peer.cpp record.cpp search.cpp
          store_tier.cpp workers.cpp
  USES base
  PRIVATE CURL::libcurl PkgConfig::hiredis PkgConfig::xxhash)
