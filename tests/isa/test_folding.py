"""What the compiler makes of an expression must give, when it runs, what LLVM folds that expression to.

So this tests whole sequences as they are emitted, such as division, against LLVM's idea of each instruction.
"""

import random
import re
import subprocess

import numpy as np
import pytest
from machine import CLANG, Module, allocate, compile_text
from manual import agree, sample, width

TYPES = {"f16": "half", "f32": "float", "f64": "double", "bf16": "bfloat"}


def llvm(kind):
    count, _, element = kind.rpartition("x")
    scalar = TYPES.get(element, element)
    return f"<{count} x {scalar}>" if count else scalar


def parts(kind):
    count, _, element = kind.rpartition("x")
    return int(count or 1), element


def bits_of(kind):
    count, element = parts(kind)
    return count * width(element)


def binary(op, kind):
    return kind, [kind] * 2, f"%r = {op} {llvm(kind)} %a, %b"


def cast(op, source, result):
    return result, [source], f"%r = {op} {llvm(source)} %a to {llvm(result)}"


def intrinsic(name, result, *sources, flag="", types=None):
    suffix = "".join(
        "." + re.sub(r"(\d)x", r"v\1", kind) for kind in (types if types is not None else [result])
    )
    arguments = ", ".join(f"{llvm(kind)} %{letter}" for kind, letter in zip(sources, "abc", strict=False))
    return result, list(sources), f"%r = call {llvm(result)} @llvm.{name}{suffix}({arguments}{flag})"


def choice(relation, kind):
    t, test = llvm(kind), "fcmp" if kind in TYPES else "icmp"
    return kind, [kind] * 3, f"%t = {test} {relation} {t} %a, %b\n%r = select i1 %t, {t} %c, {t} %a"


EXPRESSIONS = []
for k in ("i16", "i32", "i64", "2xi16", "4xi8"):
    EXPRESSIONS += [binary(op, k) for op in ("add", "sub", "mul")]
    EXPRESSIONS += [
        intrinsic(op, k, k, k) for op in ("smin", "umax", "uadd.sat", "usub.sat", "sadd.sat", "ssub.sat")
    ]
    EXPRESSIONS += [intrinsic(op, k, k, k, k) for op in ("fshl", "fshr")]
    EXPRESSIONS += [intrinsic(op, k, k, flag=", i1 false") for op in ("ctlz", "cttz", "abs")]
    EXPRESSIONS += [intrinsic(op, k, k) for op in ("ctpop", "bitreverse")]
for k in ("i16", "i32", "i64"):
    EXPRESSIONS += [binary(op, k) for op in ("udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr")]
    EXPRESSIONS += [choice("slt", k), choice("uge", k), intrinsic("bswap", k, k)]
    for real in ("f16", "f32", "f64"):
        EXPRESSIONS += [cast("sitofp", k, real), cast("uitofp", k, real), cast("fptosi", real, k)]
for k in ("f16", "f32", "f64", "bf16", "2xf16", "2xf32"):
    EXPRESSIONS += [binary(op, k) for op in ("fadd", "fsub", "fmul", "fdiv")]
    EXPRESSIONS += [intrinsic(op, k, k, k) for op in ("minnum", "maxnum", "copysign")]
for k in ("f16", "f32", "f64", "2xf16", "2xf32"):
    EXPRESSIONS += [intrinsic("fma", k, k, k, k), *(intrinsic(op, k, k) for op in ("floor", "rint", "round"))]
for k in ("f16", "f32", "f64"):
    EXPRESSIONS += [
        choice("ult", k),
        choice("one", k),
        intrinsic("sqrt", k, k),
        intrinsic("amdgcn.fract", k, k),
    ]
    EXPRESSIONS += [intrinsic("ldexp", k, k, "i32", types=[k, "i32"]), intrinsic("amdgcn.frexp.mant", k, k)]
for narrow, wide in (("f16", "f32"), ("bf16", "f32"), ("f32", "f64"), ("2xf16", "2xf32")):
    EXPRESSIONS += [cast("fpext", narrow, wide), cast("fptrunc", wide, narrow)]
EXPRESSIONS += [
    cast("sext", "4xi8", "4xi16"),
    cast("uitofp", "2xi8", "2xf32"),
    intrinsic("amdgcn.perm", "i32", "i32", "i32", "i32", types=[]),
    intrinsic("amdgcn.fmul.legacy", "f32", "f32", "f32", types=[]),
    intrinsic("amdgcn.cvt.pkrtz", "2xf16", "f32", "f32", types=[]),
    intrinsic("amdgcn.ubfe", "i32", "i32", "i32", "i32"),
]


def count_of(expression):
    return 1024 if re.match(r"%r = fdiv (float|double)", expression[2]) else 64


def body(expression):
    """From %in0 and on to %out, which are all i64."""
    result, sources, text = expression
    lines = []
    for i, kind in enumerate(sources):
        n = bits_of(kind)
        lines.append(f"%n{i} = {'trunc' if n < 64 else 'bitcast'} i64 %in{i} to i{n}")
        lines.append(f"%{'abc'[i]} = bitcast i{n} %n{i} to {llvm(kind)}")
    n = bits_of(result)
    lines += [
        text,
        f"%n = bitcast {llvm(result)} %r to i{n}",
        f"%out = {'zext' if n < 64 else 'bitcast'} i{n} %n to i64",
    ]
    return "\n".join(lines)


def inputs_of(expression):
    rng = random.Random(expression[2])

    def draw(kind):
        count, element = parts(kind)
        return sum(sample(element, rng) << width(element) * i for i in range(count))

    with np.errstate(all="ignore"):
        return [[draw(kind) for kind in expression[1]] for _ in range(count_of(expression))]


def kernel(number, expression, uniform):
    """With `uniform` a workgroup takes one element, so that the compiler uses scalar instructions."""
    place = "call i32 @llvm.amdgcn.workgroup.id.x()" if uniform else "call i32 @llvm.amdgcn.workitem.id.x()"
    loads = "".join(
        f"%p{i} = getelementptr [4 x i64], ptr addrspace(1) %data, i32 %i, i32 {i}\n"
        f"%in{i} = load i64, ptr addrspace(1) %p{i}\n"
        for i in range(len(expression[1]))
    )
    return f"""define amdgpu_kernel void @k{number}_{uniform:d}(ptr addrspace(1) noalias %data) {{
        %i = {place}\n{loads}{body(expression)}
        %to = getelementptr [4 x i64], ptr addrspace(1) %data, i32 %i, i32 3
        store i64 %out, ptr addrspace(1) %to\nret void\n}}\n"""


def ways_of(expression):
    return (False, True) if parts(expression[0])[1][0] == "i" else (False,)


@pytest.fixture(scope="module")
def compiled():
    text = "".join(kernel(n, e, uniform) for n, e in enumerate(EXPRESSIONS) for uniform in ways_of(e))
    return Module(compile_text(text, ".ll", "-O1", "-Wno-override-module")), allocate(np.uint64, 1024, 4)


@pytest.fixture(scope="module")
def folded():
    """By the numbers of the expression and the input. What is poison or does not fold is left out."""
    functions = []
    for number, expression in enumerate(EXPRESSIONS):
        for row, values in enumerate(inputs_of(expression)):
            constants = "".join(f"%in{i} = bitcast i64 {value} to i64\n" for i, value in enumerate(values))
            functions.append(
                f"define i64 @f{number}_{row}() {{\n{constants}{body(expression)}\nret i64 %out\n}}\n"
            )
    opt = subprocess.check_output([CLANG, "-print-prog-name=opt"], text=True).strip()
    command = [opt, "-S", "-mtriple=amdgcn-amd-amdhsa", "-passes=instcombine<no-verify-fixpoint>"]
    text = subprocess.check_output(command, input="".join(functions), text=True)
    return {
        (int(n), int(row)): int(x)
        for n, row, x in re.findall(r"@f(\d+)_(\d+)\(\) \{\s+ret i64 (-?\d+)", text)
    }


def is_defined(expression, values):
    """Folding gives 0 or worse for the zero-extension of poison."""
    result, sources, text = expression
    op, n = text.split()[2], bits_of(sources[0])
    if op in ("shl", "lshr", "ashr"):
        return values[1] < n
    if op in ("udiv", "sdiv", "urem", "srem"):
        return values[1] != 0 and values != [2 ** (n - 1), 2**n - 1]
    if op == "fptosi":
        return abs(float(np.array(values[0], f"u{n // 8}").view(f"f{n // 8}"))) < 2 ** (bits_of(result) - 1)
    return True


@pytest.mark.parametrize(
    "number", range(len(EXPRESSIONS)), ids=[e[2][5:].replace("\n", " ") for e in EXPRESSIONS]
)
def test_expression(compiled, folded, number):
    (module, data), expression = compiled, EXPRESSIONS[number]
    inputs, (count, element) = inputs_of(expression), parts(expression[0])
    rows = [
        row for row, values in enumerate(inputs) if (number, row) in folded and is_defined(expression, values)
    ]
    assert len(rows) >= 8
    for uniform in ways_of(expression):
        data[: len(inputs), : len(inputs[0])] = np.array(inputs, np.uint64)
        size = {"grid" if uniform else "block": (len(inputs), 1, 1)}
        module.launch(f"k{number}_{uniform:d}", data, **{"block": (1, 1, 1), **size})
        for row in rows:
            for shift in range(0, count * width(element), width(element)):
                expected, found = (
                    (x >> shift) % 2 ** width(element) for x in (folded[number, row], int(data[row, 3]))
                )
                assert agree(element, expected, found) == found, (
                    f"{expected:#x} from {list(map(hex, inputs[row]))}"
                )
