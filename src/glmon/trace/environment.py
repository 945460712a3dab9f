"""The variables that make a program load the layer."""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterable, Mapping

from glmon.model.errors import GlmonError, UsageError
from glmon.trace import compiler
from glmon.trace.compiler import LAYER, LOADER, LOADERS_FOLDER, SHIM
from glmon.trace.folder import FOLDER_VARIABLE, TAG_VARIABLE, file_tag, prepare_folder
from glmon.trace.loaders import default_loader, linked_loader, takes_layers

TIMINGS = ("auto", "all")

#: The dynamic linker's lists, and the entries that glmon puts in them.
_LINKER_LISTS = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_SHIM_ENTRY = re.compile(r".*/glmon-shim-[0-9a-f]{8}(/[^/]*)?")
#: Programs open a loader by either name, and the two may be different loaders.
_LOADER_NAMES = (LOADER, "libOpenCL.so")
#: A program built with AddressSanitizer otherwise refuses to start behind a preloaded library.
_ALLOW_PRELOADING = "verify_asan_link_order=0"


def tracing_environment(
    environ: Mapping[str, str],
    *,
    timing: str = "auto",
    run_tag: str | None = None,
    program: str | None = None,
    library_folder: str | None = None,
) -> dict[str, str]:
    """The variables to add to `environ`. Raises `GlmonError` to say why tracing is off.

    `program` is the command to be run, if that is known: it may bring a loader of its own.
    `library_folder` holds what `compiler.build_libraries` made, where that is not glmon's own.
    """
    if timing not in TIMINGS:
        raise UsageError(f"timing must be {' or '.join(TIMINGS)}, not {timing!r}")
    ring_folder = prepare_folder(environ)
    libraries = os.path.abspath(library_folder or _library_folder(environ))
    for folder in libraries, ring_folder:
        if ":" in folder:
            raise GlmonError(
                f"tracing is off: a list of libraries cannot hold a path with a colon: {folder}\n"
                "Use another folder."
            )
    # First in the list: some loaders cut it at its first colon for a program's children.
    others = [
        layer for layer in _entries(environ, "OPENCL_LAYERS") if os.path.basename(layer) != LAYER
    ]
    added = {
        "OPENCL_LAYERS": ":".join([os.path.join(libraries, LAYER), *others]),
        FOLDER_VARIABLE: ring_folder,
        "GLMON_TIMING": timing,
    }
    if run_tag:
        added[TAG_VARIABLE] = file_tag(run_tag)
    return {**added, **_shim_variables(environ, program, libraries, ring_folder)}


def _library_folder(environ: Mapping[str, str]) -> str:
    """Where the package build put the libraries; if it could not, they are built now."""
    package = os.path.dirname(__file__)
    if os.path.exists(os.path.join(package, LAYER)):
        return package
    sources = compiler.read_sources()
    cache = environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(cache, "glmon", f"layer-{os.uname().machine}-{_digest(repr(sources))}")
    if os.path.exists(os.path.join(folder, SHIM)):
        return folder
    try:
        compiler.build_libraries(sources, folder)
    except compiler.NoCompilerError as error:
        raise GlmonError(
            f"tracing is off: the tracer has not been built: {str(error).splitlines()[0]}\n"
            "Install a C compiler (on Debian, 'apt install gcc libc6-dev'); glmon does the rest."
        ) from error
    except (compiler.CompileError, OSError) as error:
        raise GlmonError(f"tracing is off: the tracer could not be built: {error}") from error
    return folder


def _shim_variables(
    environ: Mapping[str, str], program: str | None, libraries: str, ring_folder: str
) -> dict[str, str]:
    """Puts the shim in place of a loader that ignores layers, and takes out any earlier one."""
    lists = {
        name: [entry for entry in _entries(environ, name) if not _SHIM_ENTRY.fullmatch(entry)]
        for name in _LINKER_LISTS
    }

    def changed() -> dict[str, str]:
        differing = (name for name in lists if lists[name] != _entries(environ, name))
        return {name: ":".join(lists[name]) for name in differing}

    plain = {**environ, **changed()}
    linked = linked_loader(program, plain) if program else None
    usual = {name: path for name in _LOADER_NAMES if (path := default_loader(plain, name))}
    expected = linked or usual.get(LOADER)
    if expected is None or all(map(takes_layers, [expected, *usual.values()])):
        return changed()
    shim_folder = _link_shim(expected, {LOADER, *usual}, libraries, ring_folder)
    lists["LD_LIBRARY_PATH"].insert(0, shim_folder)
    # Only a path built into the program (DT_RPATH) comes before LD_LIBRARY_PATH.
    found = linked_loader(program, {**plain, **changed()}) if program and linked else None
    if found != expected or takes_layers(expected):
        return changed()
    lists["LD_PRELOAD"].append(os.path.join(shim_folder, LOADER))
    options = dict.fromkeys([_ALLOW_PRELOADING, *_entries(environ, "ASAN_OPTIONS")])
    return {**changed(), "ASAN_OPTIONS": ":".join(options)}


def _link_shim(expected: str, names: Iterable[str], libraries: str, ring_folder: str) -> str:
    """Makes the folder that layer/shim_search.c reads."""
    links = {
        LAYER: os.path.join(libraries, LAYER),
        LOADERS_FOLDER: os.path.dirname(expected),
    }
    for name in sorted(names):
        # The shim can search every place but the dynamic linker's cache for itself.
        if in_system := default_loader({}, name):
            links[f"system-{name}"] = in_system
        links[name] = os.path.join(libraries, SHIM)
    folder = os.path.join(ring_folder, f"glmon-shim-{_digest(repr(links))}")
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        for name, target in links.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(target, os.path.join(folder, name))
    except OSError as error:
        raise GlmonError(f"tracing is off: {folder}: {error.strerror}") from error
    return folder


def _entries(environ: Mapping[str, str], name: str) -> list[str]:
    return environ[name].split(":") if environ.get(name) else []


def _digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
