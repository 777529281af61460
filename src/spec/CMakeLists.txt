quire_layer(spec
  SOURCES dequantize.cpp kv_layout.cpp page_tables.cpp image.cpp vision.cpp weight_codes.cpp weight_search.cpp
  USES base)
# Every weight passes through these loops while a model loads, and they rely on the vectoriser.
set_source_files_properties(dequantize.cpp weight_codes.cpp weight_search.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
