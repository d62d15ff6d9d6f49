"""Every way of getting kalmite.h into a C build, and the C in examples/ and docs/."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile

import make_arduino
import numpy as np
import pytest
from c_driver import WARNINGS, run
from pages import ROOT, blocks

import kalmite as km

NILE = ROOT / "examples" / "nile.c"


def asked(option):
    return run(sys.executable, "-m", "kalmite", option).decode().strip()


def assert_filters_the_nile(program):
    table = NILE.with_suffix(".csv")
    kf = km.KalmanFilter(km.Model.random_walk(q=1469.1, r=15099))
    for flow in np.loadtxt(table, delimiter=",", skiprows=1)[:, 1]:
        kf.step(flow)
    want = f"level in 1970: {kf.x[0]:.2f}, variance {kf.P[0, 0]:.2f}\n"
    assert run(program, table).decode() == want


def test_the_nile_example_reads_gaps_and_names_bad_lines(tmp_path):
    program, table = tmp_path / "nile", tmp_path / "flows.csv"
    run("gcc", "-std=c99", "-I", km.get_include(), NILE, "-o", program)
    table.write_bytes(b"year,flow\r\n1870,\r\n1871,1120\r\n1872,\r\n\r\n1874,900")
    want = km.filter(km.Model.random_walk(q=1469.1, r=15099), [1120, np.nan, np.nan, 900])
    said = f"level in 1874: {want.x[-1, 0]:.2f}, variance {want.P[-1, 0, 0]:.2f}\n"
    assert run(program, table).decode() == said
    for line in "1872,1,160", "1872,n/a", "1872", "1871,900", "1872,inf":
        table.write_text(f"year,flow\n1871,1120\n{line}\n1873,900\n")
        done = subprocess.run([program, table], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (1, "")
        assert "line 3: " in done.stderr


def test_the_installed_header_is_the_one_in_the_repository():
    with open(os.path.join(km.get_include(), "kalmite.h"), "rb") as installed:
        assert installed.read() == (ROOT / "include" / "kalmite.h").read_bytes()


@pytest.mark.parametrize("way", ["includes", "pkg-config"])
def test_flags_for_the_compiler(way, tmp_path):
    if way == "includes":
        flags = asked("--includes")
    else:
        environment = os.environ | {"PKG_CONFIG_PATH": asked("--pkgconfigdir")}
        flags = run(
            "pkg-config", "--cflags", f"kalmite = {km.__version__}", env=environment
        ).decode()
    run("gcc", "-std=c99", *WARNINGS, *shlex.split(flags), NILE, "-o", tmp_path / "nile")
    assert_filters_the_nile(tmp_path / "nile")


@pytest.mark.parametrize("way", ["wheel", "add_subdirectory", "FetchContent", "cmake --install"])
def test_cmake(way, tmp_path):
    options = ["-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"]
    finding = f"find_package(kalmite {km.__version__} EXACT REQUIRED)"
    if way == "wheel":
        options.append(f"-Dkalmite_DIR={asked('--cmakedir')}")
    elif way == "add_subdirectory":
        finding = f'add_subdirectory("{ROOT.as_posix()}" kalmite)'
    elif way == "FetchContent":
        finding = f'include(FetchContent)\nFetchContent_Declare(k SOURCE_DIR "{ROOT.as_posix()}")\n'
        finding += "FetchContent_MakeAvailable(k)"
    else:
        run("cmake", "-S", ROOT, "-B", tmp_path / "kalmite", *options)
        run("cmake", "--install", tmp_path / "kalmite", "--prefix", tmp_path / "prefix")
        options.append(f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.21)\nproject(nile C)\n{finding}\n"
        f'add_executable(nile "{NILE.as_posix()}")\ntarget_link_libraries(nile kalmite::kalmite)\n'
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build")
    assert_filters_the_nile(tmp_path / "build" / "nile")


def test_esp_idf_gets_a_component_and_no_project(tmp_path):
    """ESP-IDF reads a component in script mode, where `project` is an error."""
    script = tmp_path / "idf.cmake"
    script.write_text(
        "set(ESP_PLATFORM 1)\nmacro(idf_component_register)\nmessage(STATUS ${ARGV})\nendmacro()\n"
        f'include("{ROOT.as_posix()}/CMakeLists.txt")\n'
    )
    assert b"INCLUDE_DIRSinclude" in run("cmake", "-P", script)


def test_the_manifests_are_current():
    platformio = json.loads((ROOT / "library.json").read_text())
    assert platformio["version"] == km.__version__
    assert all((ROOT / path).exists() for path in platformio["export"]["include"])
    assert f'version: "{km.__version__}"' in (ROOT / "idf_component.yml").read_text()


def test_the_arduino_sketch_links_for_an_uno(tmp_path):
    make_arduino.write(tmp_path / "library.zip")
    with zipfile.ZipFile(tmp_path / "library.zip") as archive:
        archive.extractall(tmp_path)
    library = tmp_path / "kalmite"
    assert f"version={km.__version__}\n" in (library / "library.properties").read_text()
    (tmp_path / "main.cpp").write_text(
        "volatile int A0; int analogRead(int pin) { return pin; } void delay(int) {}\n"
        "struct { void begin(long) {} void print(float) {} void println(float v) { A0 = v; } }\n"
        'static Serial;\n#include "kalmite/examples/AnalogTrend/AnalogTrend.ino"\n'
        "int main() { setup(); for (;;) loop(); }\n"
    )
    flags = ["-mmcu=atmega328p", "-Os", "-std=gnu++11", "-DARDUINO", "-Wall", "-Wextra", "-Werror"]
    run("avr-g++", *flags, "-I", library / "src", tmp_path / "main.cpp", "-o", tmp_path / "a.elf")


def test_the_tilt_example_beats_its_accelerometer(tmp_path):
    source, program = ROOT / "examples" / "tilt.c", tmp_path / "tilt"
    run("gcc", "-std=c99", "-O2", *WARNINGS, "-I", km.get_include(), source, "-lm", "-o", program)
    raw, filtered, bias, true_bias = map(float, re.findall(rb"\d\.\d+", run(program)))
    assert filtered < raw / 5
    assert bias == pytest.approx(true_bias, rel=0.05)


def test_the_c_in_the_firmware_page(tmp_path):
    """Its blocks make one file, which includes the headers that its Python blocks write."""
    page = ROOT / "docs" / "firmware.md"
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=tmp_path)
    (tmp_path / "page.c").write_text("\n".join(blocks(page, "c")))
    run("gcc", "-std=c99", "-O1", *WARNINGS, "-I", km.get_include(), "-c", "page.c", cwd=tmp_path)
