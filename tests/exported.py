"""Builds an export into a program that reads its inputs and writes its outputs, going by the header alone."""

import ast
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import adinterface as ad
from adinterface._jit.signature import Signature
from adinterface._pytree.walk import Flat

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]
STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all") if sys.platform == "linux" else ()
needs_gcc = pytest.mark.skipif("gcc" not in COMPILERS or os.name == "nt", reason="needs gcc on a Unix")

_ARGUMENT = re.compile(r"^ \*   (\w+)  (in |out)  (\w+)  shape (\(.*?\))  (.*?)(, the values of .*)?$", re.M)


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, **options)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()[:3000]
    return done.stdout


def require_no_warning(source, is_thorough=False):
    for compiler in COMPILERS:
        is_optimised = is_thorough and compiler == "gcc"
        run(
            compiler,
            *STRICT,
            *(("-O2", "-S", "-o", os.devnull) if is_optimised else ["-fsyntax-only"]),
            source,
        )


class Program:
    """Each array has memory of exactly its size, so that the sanitizers see any access outside it."""

    def __init__(self, p, folder, compiler=("gcc", "-O0", *SANITIZED), runner=()):
        ad.export_c(p, folder)
        self.p, self.header, self._command = p, (folder / "model.h").read_text(), [*runner, folder / "main"]
        found = [
            (m[2], m[5], np.empty(ast.literal_eval(m[4]), m[3])) for m in _ARGUMENT.finditer(self.header)
        ]
        self.inputs = [(path, like) for way, path, like in found if way == "in "]
        self.outputs = [(path, like) for way, path, like in found if way == "out"]
        (folder / "main.c").write_text(f"""
            #include "model.c"
            #include <stdio.h>
            #include <stdlib.h>
            #include <string.h>
            #include "model.h"
            int main(void) {{
                const size_t sizes[] = {{{"".join(f"{x.nbytes}, " for *_, x in found)}MODEL_WORK_BYTES}};
                void *a[{len(found) + 1}];
                for (int i = 0; i <= {len(found)}; i++) {{
                    a[i] = memset(malloc(sizes[i] + !sizes[i]), 0xff, sizes[i]);
                    if (i < {len(self.inputs)} && fread(a[i], 1, sizes[i], stdin) != sizes[i]) return 1;
                }}
                const int status = model({", ".join(f"a[{i}]" for i in range(len(found) + 1))});
                fwrite(&status, sizeof status, 1, stdout);
                for (int i = {len(self.inputs)}; i < {len(found)}; i++) fwrite(a[i], 1, sizes[i], stdout);
                return 0;
            }}\n""")
        run(*compiler, *STRICT, folder / "main.c", "-o", folder / "main", "-lm")

    def __call__(self, *arrays):
        """The status and the outputs, for the inputs in their order."""
        given = [np.asarray(x, like.dtype) for x, (_, like) in zip(arrays, self.inputs, strict=True)]
        assert [x.shape for x in given] == [like.shape for _, like in self.inputs]
        data = b"".join(x.tobytes() for x in given)
        written = run(*self._command, input=data, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
        outputs, start = [], 4
        for _, like in self.outputs:
            outputs.append(np.frombuffer(written, like.dtype, like.size, start).reshape(like.shape))
            start += like.nbytes
        return int(np.frombuffer(written, np.int32, 1)[0]), outputs

    def at(self, *args):
        """The same, for the arguments of the prepared operator."""
        signature = Signature(args, self.p._task.varying)
        leaves = dict(zip(signature.paths, signature.leaves, strict=True))
        return self(*(leaves[path] for path, _ in self.inputs))

    def matrix(self, name, values):
        """An output's values, with the pattern that the header gives."""
        indices, indptr = (
            np.array(re.search(rf"model_{name}_{what}\[\] = {{(.*?)}}", self.header, re.S)[1].split(","), int)
            for what in ("indices", "indptr")
        )
        shape = [
            int(re.search(rf"{name.upper()}_{what} (\d+)", self.header)[1]) for what in ("ROWS", "COLUMNS")
        ]
        return scipy.sparse.csr_array((values, indices, indptr), shape=tuple(shape))

    def require_equal(self, outputs, result, tolerance=1e-9):
        flat = Flat(result, "result")
        leaves = dict(zip(flat.paths(), flat.leaves, strict=True))
        assert len(outputs) >= len(ad.tree.leaves(result))
        for found, (path, _) in zip(outputs, self.outputs, strict=True):
            right = np.asarray(leaves[path].data if hasattr(leaves[path], "indptr") else leaves[path])
            assert (found.shape, found.dtype) == (right.shape, right.dtype), path
            if right.dtype.kind in "fc":
                relative = max(tolerance, 2000 * np.finfo(right.dtype).eps)
                scale = np.abs(right).max(initial=1e-3, where=np.isfinite(right))
                np.testing.assert_allclose(found, right, relative, relative * scale, err_msg=path)
            else:
                np.testing.assert_array_equal(found, right, err_msg=path)
