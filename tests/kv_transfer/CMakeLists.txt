quire_test(tiers SOURCES disk_tier_test.cpp host_tier_test.cpp tiers_test.cpp watchdog_test.cpp LIBRARIES quire_kv_transfer)
