cmake_minimum_required(VERSION 3.25)
project(two_streams LANGUAGES CXX)

set(QUIRE_REPOSITORY "" CACHE STRING "A git URL to build Quire from, in place of an installed one")
if(QUIRE_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(quire GIT_REPOSITORY ${QUIRE_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(quire)
else()
  find_package(quire REQUIRED)
endif()

add_executable(two_streams main.cpp)
target_link_libraries(two_streams PRIVATE quire::quire)
