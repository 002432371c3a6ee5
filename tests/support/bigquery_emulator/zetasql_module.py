"""Calls into the WebAssembly build of ZetaSQL. Run as a script, this compiles it for the machine.

The package's own client compiles it at each start, and copies messages a byte at a time.
"""

import ctypes
import sys
from pathlib import Path

import tzdata
import wasmtime
from zetasql.wasi import get_wasm_path

COMPILED = Path(sys.prefix, "zetasql.cwasm")


class Rejected(Exception):
    pass


def _engine():
    config = wasmtime.Config()
    config.shared_memory = True
    return wasmtime.Engine(config)


class Service:
    def __init__(self):
        engine, system = _engine(), wasmtime.WasiConfig()
        system.preopen_dir(str(Path(tzdata.__file__).with_name("zoneinfo")), "/usr/share/zoneinfo")
        self.store, linker = wasmtime.Store(engine), wasmtime.Linker(engine)
        self.store.set_wasi(system)
        linker.define_wasi()
        module = wasmtime.Module.deserialize_file(engine, str(COMPILED))
        self.exports = linker.instantiate(self.store, module).exports(self.store)
        self._run("_initialize")

    def _run(self, name, *arguments):
        return self.exports[name](self.store, *arguments)

    def _at(self, pointer):
        return ctypes.addressof(self.exports["memory"].data_ptr().contents) + pointer

    def call(self, method, request):
        """The answer's bytes."""
        sent = request.SerializeToString()
        size = self._run("wasm_malloc", 4 + len(sent))  # the answer's size, then the request
        ctypes.memmove(self._at(size + 4), sent, len(sent))
        answer = self._run(f"ZetaSqlLocalService_{method}", size + 4, len(sent), size)
        length = int.from_bytes(ctypes.string_at(self._at(size), 4), "little")
        self._run("wasm_free", size)
        if not answer:
            error, length = self._run("wasm_get_last_error"), self._run("wasm_get_last_error_size")
            raise Rejected(ctypes.string_at(self._at(error), length).decode())
        received = ctypes.string_at(self._at(answer), length)
        self._run("wasm_free", answer)
        return received


if __name__ == "__main__":
    COMPILED.write_bytes(wasmtime.Module.from_file(_engine(), str(get_wasm_path())).serialize())
