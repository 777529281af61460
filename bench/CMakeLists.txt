# The programs that `make bench` runs beside quire.

add_executable(full_size_model full_size_model.cpp)
add_executable(expert_limits expert_limits.cpp)
add_executable(expert_hit_rates expert_hit_rates.cpp)
target_link_libraries(full_size_model PRIVATE quire_spec)
target_link_libraries(expert_limits PRIVATE quire_backend)
target_link_libraries(expert_hit_rates PRIVATE quire_backend)
target_include_directories(expert_hit_rates PRIVATE ${PROJECT_SOURCE_DIR}/tests)
add_custom_target(bench_programs DEPENDS full_size_model expert_limits expert_hit_rates)
