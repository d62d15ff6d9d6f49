cmake_minimum_required(VERSION 3.21...4.0)
project(kalmite VERSION 0.1.0 LANGUAGES C)

if(SKBUILD)
  add_subdirectory(src)
endif()
