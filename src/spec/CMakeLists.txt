quire_layer(spec
  SOURCES codebook_blocks.cpp codebooks.cpp dequantize.cpp grid_rows.cpp kv_layout.cpp page_tables.cpp image.cpp
    stored_ranges.cpp weight_codes.cpp vision.cpp weight_search.cpp
  USES base)
# Every weight passes through these loops while a model loads, and they rely on the vectoriser.
set_source_files_properties(codebook_blocks.cpp dequantize.cpp grid_rows.cpp weight_codes.cpp weight_search.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
