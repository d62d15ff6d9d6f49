# The Python extension modules.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Cython MODULE REQUIRED VERSION 3.3)
include(UseCython)

set(directives
    language_level=3 boundscheck=False wraparound=False cdivision=True auto_pickle=False
    binding=False embedsignature=True embedsignature.format=clinic freethreading_compatible=True
    emit_code_comments=False)
list(JOIN directives "," directives)

# MSVC has no vector types, so it builds plain rows alone. clang-cl builds everything.
set(instruction_sets plain)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  set(gnu TRUE)
  list(APPEND instruction_sets baseline)
  include(CheckSymbolExists)
  check_symbol_exists(__x86_64__ "" KALMITE_X86_64)
  if(KALMITE_X86_64)
    list(APPEND instruction_sets avx2 avx512)
  endif()
endif()
set(plain_width 1)
set(plain_flags -fno-tree-slp-vectorize)
set(baseline_width 2)
set(avx2_width 4)
set(avx2_flags -mavx2 -mfma)
set(avx512_width 8)
set(avx512_flags -mavx512f -mavx512dq -mavx512vl -mfma)
list(GET instruction_sets -1 widest)

# GCC-style options, spelled for the compiler at hand.
function(kalmite_options target)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND "/clang:")
  endif()
  if(gnu)
    target_compile_options(${target} PRIVATE ${ARGN})
  endif()
endfunction()

# A literal size reaches the innermost loop only if every kernel is inlined. Most of rows.pyx has no
# such size, so GCC inlines only into its `Unrolled` functions, which takes a third of the time.
function(kalmite_inline_everything target)
  if(gnu)
    target_compile_definitions(
      ${target} PRIVATE "CYTHON_INLINE=inline __attribute__((always_inline))")
  endif()
endfunction()

# These passes take a third of GCC's time, and do nothing for kernels that are unrolled and in
# vectors already. The last turns their copies into memcpy, whose narrow stores stall wide loads.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(LANES_flags -fno-gcse -fno-gcse-after-reload -fno-tree-partial-pre -fno-unswitch-loops
                  -fno-tree-loop-distribute-patterns)
  set(ROWS_flags ${LANES_flags} -fno-tree-pre -fno-tree-loop-vectorize -fno-ipa-cp-clone)
  set(simple_flags -fpeel-loops)
  set(core_flags --param=max-inline-insns-single=200)
endif()

function(kalmite_transpile path result)
  string(REPLACE "/" "_" name "${path}")
  cython_transpile(
    kalmite/${path}.pyx LANGUAGE C OUTPUT ${name}.c OUTPUT_VARIABLE source
    CYTHON_ARGS -I "${CMAKE_CURRENT_SOURCE_DIR}" -X "${directives}")
  add_custom_target(${name}_source DEPENDS "${source}")
  set(${result} "${source}" PARENT_SCOPE)
endfunction()

function(kalmite_extension path source)
  string(REPLACE "/" "_" target "${path}")
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  python_add_library(${target} MODULE WITH_SOABI "${source}")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} C_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE Python::NumPy)
  target_compile_definitions(
    ${target} PRIVATE NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION KALMITE_WIDEST=${${widest}_width})
  kalmite_options(${target} -O2 -fno-math-errno -ffp-contract=fast -falign-loops=32)
  install(TARGETS ${target} DESTINATION kalmite/${folder})
endfunction()

# _isa/<name>.pyx, transpiled once and compiled as <name>_<instruction set>. `layout` is ROWS or
# LANES (see kernels/target.h), and <name>_<instruction set>_sizes says which sizes are unrolled.
function(kalmite_variants name layout)
  kalmite_transpile(_isa/${name} source)
  foreach(set IN LISTS instruction_sets)
    set(target _isa_${name}_${set})
    kalmite_extension(_isa/${name}_${set} "${source}")
    add_dependencies(${target} _isa_${name}_source)
    list(GET ${name}_${set}_sizes 0 smallest)
    list(GET ${name}_${set}_sizes 1 largest)
    target_compile_definitions(
      ${target} PRIVATE PyInit_${name}=PyInit_${name}_${set} KALMITE_SMALLEST=${smallest}
                        KALMITE_LARGEST=${largest})
    if(layout STREQUAL LANES OR NOT set STREQUAL plain)
      target_compile_definitions(${target} PRIVATE KALMITE_${layout}=${${set}_width})
    endif()
    if(layout STREQUAL LANES OR CMAKE_C_COMPILER_ID MATCHES Clang)
      kalmite_inline_everything(${target})
    endif()
    kalmite_options(${target} -O3 ${${layout}_flags} ${${set}_flags})
  endforeach()
endfunction()

# These match the choice of build for each size in _isa/dispatch.pyx.
set(rows_plain_sizes 1 2)
set(rows_baseline_sizes 3 9)
set(rows_avx2_sizes 3 12)
set(rows_avx512_sizes 5 16)
kalmite_variants(rows ROWS)

# Larger filters go one at a time, on rows: the narrower the vector, the sooner that is as fast.
set(lanes_plain_sizes 1 4)
set(lanes_baseline_sizes 1 8)
set(lanes_avx2_sizes 1 10)
set(lanes_avx512_sizes 1 12)
kalmite_variants(lanes LANES)

# Every other .pyx file is compiled once.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/kalmite" *.pyx)
list(TRANSFORM modules REPLACE "\\.pyx$" "")
foreach(path IN LISTS modules)
  string(REPLACE "/" "_" name "${path}")
  if(NOT TARGET ${name}_source)
    kalmite_transpile(${path} source)
    kalmite_extension(${path} "${source}")
    kalmite_options(${name} -fno-tree-slp-vectorize) # a wide load of two narrow stores stalls
  endif()
endforeach()

# The Student-t update has its own loops over P, which -O2 leaves scalar and out of line.
kalmite_options(_engine_core -ftree-vectorize ${core_flags})

kalmite_inline_everything(_online_linear) # calls are a tenth of a small step

# The simple forms keep their state in registers only if their short loops are unrolled.
kalmite_options(_simple_forms ${simple_flags} -fno-tree-vectorize)
kalmite_inline_everything(_simple_forms)
