"""Behind the shim, each program has the loader that it would have had, as that loader is."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.trace.apis.opencl import default_loader
from glmon.trace.compiler import LOADER, read_sources
from glmon.trace.environment import tracing_environment
from tests.support.tracing import (
    NATIVE,
    build_program,
    compile_c,
    environment_with,
    nvtx_flags,
    only_driver,
    run_traced,
)

#: Hides the program from glmon, as `glmon env` and wrapper scripts do.
WRAPPER = ["sh", "-c", '"$@"', "wrapper"]
NEWER_CALL = b"clCreateCommandQueueWithProperties"


def runpath(folder):
    return f"-Wl,--enable-new-dtags,-rpath,{folder}"


def rpath(folder):
    return f"-Wl,--disable-new-dtags,-rpath,{folder}"


def linked_library(folder, *flags):
    """One that holds a whole program, main too."""
    source = NATIVE / "looks_for_call.c"
    return compile_c(folder / "liblooks.so", "-shared", "-fPIC", source, "-lOpenCL", *flags)


def untraced(command, variables):
    return subprocess.check_output(map(str, command), env=environment_with(variables), text=True)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """The test program, compiled once to be linked in many ways."""
    output = tmp_path_factory.mktemp("objects") / "program.o"
    return compile_c(output, "-r", "-O0", *nvtx_flags()[:2], *sorted(NATIVE.glob("program*.c")))


@pytest.fixture
def link(objects, tmp_path):
    return lambda *flags: compile_c(tmp_path / "program", objects, "-rdynamic", "-lOpenCL", *flags)


@pytest.fixture
def bundle(tmp_path, fake):
    """Copies a loader to a folder, beside the only driver. No other loader can find that one."""

    def make(loader):
        folder = tmp_path / "bundle"
        folder.mkdir()
        shutil.copy(loader, folder / LOADER)
        shutil.copy(Path(fake["OCL_ICD_VENDORS"], "only.icd").read_text().strip(), folder)
        return folder, only_driver(tmp_path / "vendors", "$ORIGIN/libfake-icd.so")

    return make


@pytest.fixture(params=["ocl-icd", "cuda"])
def own(request, bundle, cuda_loader):
    """A program's own loader: one that takes layers, and one that does not."""
    return bundle(cuda_loader / LOADER if request.param == "cuda" else default_loader({}))


@pytest.fixture
def with_shim(layerless):
    """A wrapper that starts a program as `glmon env` does where the system's loader ignores layers.

    The system's cannot be replaced here, so its stand-in is dropped once glmon has seen it.
    """

    def wrap(command, variables, **options):
        script = 'LD_LIBRARY_PATH="${LD_LIBRARY_PATH%%:*}" exec "$@"'
        variables = variables | {"LD_LIBRARY_PATH": layerless}
        return run_traced(["sh", "-c", script, "wrapper", *command], variables, **options)

    return wrap


def test_nvidias_loader_is_traced_on_a_real_driver(program, cuda_loader, pocl):
    command, variables = [program, "inspect_queues"], pocl | {"LD_LIBRARY_PATH": cuda_loader}
    seen = run_traced([*WRAPPER, *command], variables)
    assert (seen.kernels, seen.stdout) == ({"spin_0": 6}, untraced(command, variables))


def test_a_program_keeps_the_loader_of_its_runpath(link, own, with_shim):
    folder, variables = own
    program = link(runpath(f"$ORIGIN/{folder.name}"), "-Wl,-z,now")
    assert with_shim([program, "launch", 12], variables).kernels == {"spin_0": 12}


def test_a_library_keeps_the_loader_of_its_runpath(own, with_shim, tmp_path):
    folder, variables = own
    program = compile_c(tmp_path / "thin", linked_library(tmp_path, runpath(folder)))
    assert with_shim([program], variables).kernels == {"looked": 1}


def test_dlopen_keeps_the_loader_of_its_callers_runpath(own, with_shim, tmp_path):
    folder, variables = own
    source = NATIVE / "dlopen_program.c"
    library = compile_c(tmp_path / "libopens.so", "-shared", "-fPIC", source, runpath(folder))
    program = compile_c(tmp_path / "thin", library)
    assert with_shim([program, LOADER], variables).kernels == {"loaded": 7}


def test_a_wrapper_keeps_the_loader_that_it_adds_to_the_path(program, own, with_shim):
    folder, variables = own
    script = f'LD_LIBRARY_PATH="$LD_LIBRARY_PATH:{folder}" exec "$0" launch 12'
    assert with_shim(["sh", "-c", script, program], variables).kernels == {"spin_0": 12}


@pytest.mark.parametrize("path", [runpath, rpath])
def test_a_child_does_not_get_its_parents_loader(bundle, link, cuda_loader, tmp_path, path):
    folder, variables = bundle(default_loader({}))
    (tmp_path / "parent.c").write_text(
        "#include <unistd.h>\nint main(int n, char **words) { execv(words[1], words + 1); }"
    )
    flags = ("-Wl,--no-as-needed", "-lOpenCL", path(cuda_loader))
    parent = compile_c(tmp_path / "parent", tmp_path / "parent.c", *flags)
    variables |= {"LD_LIBRARY_PATH": None}
    seen = run_traced([parent, link(runpath(folder)), "launch", 12], variables)
    assert seen.kernels == {"spin_0": 12}

    # ocl-icd alone has this function, and it is the system's.
    script = (
        f"import ctypes; print(ctypes.CDLL('{LOADER}')"
        ".clGetExtensionFunctionAddress(b'clGetICDLoaderInfoOCLICD') != 0)"
    )
    assert run_traced([parent, sys.executable, "-c", script], variables).stdout == "True\n"


@pytest.mark.parametrize("wrapper", [[], WRAPPER], ids=["directly", "wrapped"])
def test_a_driver_beside_the_loader_is_found(program, bundle, cuda_loader, wrapper):
    folder, variables = bundle(cuda_loader / LOADER)
    seen = run_traced([*wrapper, program, "launch", 12], variables | {"LD_LIBRARY_PATH": folder})
    assert seen.kernels == {"spin_0": 12}


def test_a_loader_that_is_a_link_has_the_links_folder_as_its_origin(program, bundle, cuda_loader):
    folder, variables = bundle(cuda_loader / LOADER)
    (folder / LOADER).unlink()
    (folder / LOADER).symlink_to(cuda_loader / LOADER)
    seen = run_traced([program, "launch", 12], variables | {"LD_LIBRARY_PATH": folder})
    assert seen.kernels == {"spin_0": 12}


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("is_the_usual_loader", [False, True])
def test_a_program_finds_only_the_calls_that_its_loader_has(
    tmp_path, fake, cuda_loader, with_shim, is_old, is_the_usual_loader
):
    code = (cuda_loader / LOADER).read_bytes()
    (tmp_path / LOADER).write_bytes(
        code.replace(NEWER_CALL, NEWER_CALL.upper()) if is_old else code
    )
    source = NATIVE / "looks_for_call.c"
    command = [compile_c(tmp_path / "looks", source, "-lOpenCL", runpath(tmp_path))]
    variables = fake | {"LD_LIBRARY_PATH": tmp_path}
    seen = (run_traced if is_the_usual_loader else with_shim)(command, variables)
    assert seen.stdout.count("present") == (0 if is_old else 4)
    assert (seen.stdout, seen.kernels) == (untraced(command, variables), {"looked": 1})


def test_a_vendors_own_call_is_still_found(tmp_path, fake):
    (tmp_path / "vendor.c").write_text("int clVendorsOwn(void) { return 0; }")
    (tmp_path / "uses.c").write_text("int clVendorsOwn(void); int main() { clVendorsOwn(); }")
    loader = compile_c(
        tmp_path / LOADER, "-shared", "-fPIC", tmp_path / "vendor.c", f"-Wl,-soname,{LOADER}"
    )
    flags = (loader, runpath(tmp_path))
    program = compile_c(tmp_path / "uses", tmp_path / "uses.c", *flags, "-Wl,-z,now")
    assert run_traced([program], fake).stderr == ""


def test_the_users_layer_sees_every_call_on_a_programs_own_loader(
    program, fake, users_layer, with_shim
):
    seen = with_shim([program, "launch", 12], fake | {"OPENCL_LAYERS": users_layer})
    assert (seen.kernels, "saw clFinish" in seen.stderr) == ({"spin_0": 12}, True)


def test_a_program_with_a_sanitizer_starts_behind_the_preloaded_shim(tmp_path, cuda_loader, fake):
    program = build_program(tmp_path, "-O0", "-fsanitize=address", rpath(cuda_loader))
    variables = fake | {"ASAN_OPTIONS": "detect_leaks=0", "LD_LIBRARY_PATH": None}
    environ = environment_with(variables)
    added = tracing_environment(environ, program=program)
    assert "LD_PRELOAD" in added
    # Older sanitizers cannot start under the wide address randomisation of newer kernels.
    command = ["setarch", "--addr-no-randomize", program, "launch", "12"]
    assert subprocess.run(command, env=environ | added).returncode == 0


def test_programs_can_be_linked_where_the_shim_is_on_the_path(cuda_loader, tmp_path):
    library = linked_library(tmp_path)
    environ = environment_with({"LD_LIBRARY_PATH": cuda_loader})
    linking = subprocess.run(
        ["cc", "-o", tmp_path / "thin", library],
        env=environ | tracing_environment(environ),
        capture_output=True,
    )
    assert (linking.returncode, linking.stderr) == (0, b"")


def listed_calls():
    calls = re.findall(
        r"^CALL\(\d+, (\w+), (\w+), (.*)\)", read_sources()["opencl/signatures.def"], re.MULTILINE
    )
    return {name: (result, types.split(", ")) for result, name, types in calls}


def test_the_shim_has_every_call_of_real_loaders(cuda_loader):
    import pyopencl

    (pyopencls,) = Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*")
    for loader in default_loader({}), cuda_loader / LOADER, pyopencls:
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", loader], text=True)
        exported = set(re.findall(r" T (cl\w+)", symbols))
        assert len(exported) > 100
        assert exported <= listed_calls().keys()


def test_each_call_has_the_parameters_that_khronos_gives_it(tmp_path):
    calls = listed_calls()
    # The headers may be older than the first, and the second is given a parameter on purpose.
    del calls["clGetKernelSuggestedLocalWorkSize"], calls["clUnloadCompiler"]
    widths = dict.fromkeys(["P", "L", "E", "OBJECT", "POINTER"], "8")
    widths |= {"U": "4", "STATUS": "4", "NOTHING": "0"}
    source = tmp_path / "check.cpp"
    source.write_text(
        """
        #define CL_TARGET_OPENCL_VERSION 300
        #define CL_USE_DEPRECATED_OPENCL_1_0_APIS
        #include <CL/cl_icd.h>
        #include <cstdio>
        template <class T> char width() { return '0' + sizeof(T); }
        template <> char width<void>() { return '0'; }
        template <class R, class... A> void show(R (*)(A...)) {
            char text[] = {width<R>(), width<A>()..., 0};
            puts(text);
        }
        int main() {"""
        + "".join(f"show(decltype(&{name})());" for name in calls)
        + "}"
    )
    subprocess.run(["c++", "-w", source, "-o", tmp_path / "check"], check=True)
    listed = ["".join(map(widths.get, [result, *types])) for result, types in calls.values()]
    assert untraced([tmp_path / "check"], {}).split() == listed
