"""Random programs that also gather, write in place, loop, branch and have a run-time size."""

import math

import numpy as np

from random_programs import LETTERS, MAX_ELEMENTS, MESHES, Generator, Program


class StatefulGenerator(Generator):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.integers: dict[str, np.ndarray] = {}
        self.sizes = [min(size, 40) for size in self.sizes]
        is_dynamic = self.sizes[0] > 1 and self.random.random() < 0.3
        self.dynamic = self.sizes[0] if is_dynamic else None

    def program(self, steps: int) -> Program:
        shape = self.shape()
        self.new_input([self.dynamic, *shape[1:]] if self.dynamic else shape)
        for _ in range(steps):
            name = self.random.choice([*self.values][-3:])
            if self.values[name].ndim in (1, 2, 3):
                self.random.choice(self.STEPS)(self, name, self.values[name])
        names = [
            [*self.values][-1],
            *self.random.choices([*self.values], k=self.random.randint(0, 2)),
        ]
        expected = {f"out{i}": self.values[name] for i, name in enumerate(names)}
        results = self.declare(expected)
        parameters, writes = [], []
        for name, value in self.inputs.items():
            fitting = [n for n, v in self.values.items() if n[0] == "v" and v.shape == value.shape]
            is_inout = fitting and self.random.random() < 0.4
            parameters.append(f"{'inout ' if is_inout else ''}{name}: {self.sharded(value.shape)}")
            if is_inout:
                writes.append(f"{name} = {fitting[-1]};")
                expected[name] = self.values[fitting[-1]]
        for name, value in self.integers.items():
            parameters.append(f"{name}: {self.sharded(value.shape).replace(self.type, 'i32')}")
        a, b, c = self.random.choice(MESHES)
        head = f"dim S <= {self.dynamic + self.random.randint(0, 9)};\n" if self.dynamic else ""
        body = [*self.lines, f"let results = ({', '.join(names)});", *writes, "return results;"]
        text = (
            f"mesh a = {a}, b = {b}, c = {c};\n{head}"
            f"export fn main({', '.join(parameters)}) -> ({results}) {{\n  "
            + "\n  ".join(body)
            + "\n}\n"
        )
        inputs = {name: self.typed(value) for name, value in self.inputs.items()} | self.integers
        return Program(text, inputs, {name: self.typed(value) for name, value in expected.items()})

    def sharded(self, shape: tuple[int, ...]) -> str:
        return super().sharded(tuple("S" if n == self.dynamic else n for n in shape))

    def integer(self, low: int, high: int, *shape: int) -> tuple[str, np.ndarray]:
        name = f"n{len(self.integers)}"
        self.integers[name] = np.array(self.numbers.integers(low, high, shape), np.int32)
        return name, self.integers[name]

    def along(self, x: np.ndarray) -> tuple[int, int, str]:
        """An axis, its size, and the subscripts that lead up to it."""
        axis = self.random.randrange(x.ndim)
        return axis, x.shape[axis], ":, " * axis

    def update(self, name: str, statements: str, value: np.ndarray) -> None:
        """Runs `statements` on a variable called `$`, which starts as `name`."""
        if abs(value).max() <= 256:
            variable = f"w{len(self.lines)}"
            self.lines.append(f"var {variable} = {name}; {statements.replace('$', variable)}")
            self.define(variable, value)

    def pad(self, name: str, x: np.ndarray) -> None:
        widths = [[self.random.randint(0, 3), self.random.randint(0, 2)] for _ in x.shape]
        self.define(f"pad({name}, {widths})", np.pad(x, widths))

    def roll(self, name: str, x: np.ndarray) -> None:
        axis, size, _ = self.along(x)
        shift = self.random.randint(-size, size)
        self.define(f"{name} + roll({name}, {shift}, axis = {axis})", x + np.roll(x, shift, axis))

    def concat(self, name: str, x: np.ndarray) -> None:
        axis, _, _ = self.along(x)
        other = self.new_input(
            [self.random.choice([1, 4, 5, n]) if d == axis else n for d, n in enumerate(x.shape)]
        )
        parts = self.random.choices([name, other], k=self.random.randint(2, 3))
        value = np.concatenate([self.values[part] for part in parts], axis)
        self.define(f"concat([{', '.join(parts)}], axis = {axis})", value)

    def halo(self, name: str, x: np.ndarray) -> None:
        axis, size, _ = self.along(x)
        reach = self.random.randint(1, 5)
        indices = list(LETTERS[: x.ndim])
        left = f"[{', '.join(f'{i} in 0..{name}.shape[{d}]' for d, i in enumerate(indices))}]"
        indices[axis] += f" + t * {reach} - {reach}"
        widths = [(reach, reach) if d == axis else (0, 0) for d in range(x.ndim)]
        padded = np.pad(x, widths, constant_values=1)
        value = sum(padded.take(np.arange(size) + t * reach, axis) for t in range(3))
        self.define(f"sum({name}[{', '.join(indices)}] ?? 1 for t in 0..3)", value, left)

    def gather(self, name: str, x: np.ndarray) -> None:
        axis, size, before = self.along(x)
        spill = self.random.choice([0, 2])
        ids, at = self.integer(-spill, size + spill, self.random.choice(self.sizes))
        inside = ((at >= 0) & (at < size)).reshape(-1, *[1] * (x.ndim - axis - 1))
        value = np.where(inside, x.take(at, axis, mode="clip"), 2)
        self.define(f"{name}[{before}{ids}]{' ?? 2' if spill else ''}", value)

    def moving_slice(self, name: str, x: np.ndarray) -> None:
        axis, size, before = self.along(x)
        length = self.random.randint(1, size)
        start, at = self.integer(0, size - length + 1)
        if self.random.random() < 0.5:
            self.define(
                f"{name}[{before}{start} : {start} + {length}]",
                x.take(at + np.arange(length), axis),
            )
        else:
            part = f"{name}[{before}:{start} + 1]"
            value = (x.take(np.arange(at + 1), axis) + 1).sum(axis, keepdims=True)
            self.define(f"sum({part} + 1, axis = {axis}, keepdims = true)", value)

    def write(self, name: str, x: np.ndarray) -> None:
        axis, size, before = self.along(x)
        length = self.random.randint(1, size)
        start, at = self.integer(0, size - length + 1)
        where, positions = self.random.choice([
            (f"{start} : {start} + {length}", at + np.arange(length)),
            (f"{at}:{at + length}", at + np.arange(length)),
            (f"{at}::2", np.arange(at, size, 2)),
            ("::-1", np.arange(size)[::-1]),
        ])  # fmt: skip
        source, new = f"$[{before}:{len(positions)}]", x.take(np.arange(len(positions)), axis)
        if self.random.random() < 0.5:
            source = self.new_input(list(new.shape))
            new = self.values[source]
        operator, value, target = (
            self.random.choice(["=", "+="]),
            x.copy(),
            (slice(None),) * axis + (positions,),
        )
        value[target] = new + (value[target] if operator == "+=" else 0)
        self.update(name, f"$[{before}{where}] {operator} {source};", value)

    def scatter(self, name: str, x: np.ndarray) -> None:
        axis, size, before = self.along(x)
        ids, at = self.integer(0, size, self.random.choice(self.sizes))
        shape = [len(at) if d == axis else n for d, n in enumerate(x.shape)]
        if math.prod(shape) > MAX_ELEMENTS:
            return
        rows, operator, value = self.new_input(shape), self.random.choice(["=", "+="]), x.copy()
        for k, position in enumerate(at):
            target = (slice(None),) * axis + (position,)
            value[target] = self.values[rows].take(k, axis) + (
                value[target] if operator == "+=" else 0
            )
        self.update(name, f"$[{before}{ids}] {operator} {rows};", value)

    def line(self, name: str, x: np.ndarray) -> None:
        axis, _, _ = self.along(x)
        function = self.random.choice(["cumsum", "sort"])
        self.define(f"{function}({name}, axis = {axis})", getattr(np, function)(x, axis))

    def loop(self, name: str, x: np.ndarray) -> None:
        axis, size, before = self.along(x)
        count, trips = self.integer(0, 8)
        step = self.random.choice(["stencil", "rows", "pair", "trade", "reduce", "guarded"])
        body = {
            "stencil": f"$ = ($ + roll($, 1, axis = {axis})) % 5;",
            "rows": f"$[{before}t % {size}] = ($[{before}(t + 1) % {size}] + 1) % 5;",
            "pair": "($, $_) = ($_, ($ + $_) % 5);",
            "trade": "($, $_) = ($_, $);",
            "reduce": f"$ = ($ + max($, axis = {axis}, keepdims = true) + {name}) % 5;",
            "guarded": f"if max($) > 3 {{ $[{before}0] = 1; $_ = $_ + 1; }} else {{ $ = $ + 1; }}",
        }[step]
        value, other, lead = x.copy(), -x, (slice(None),) * axis
        for t in range(trips):
            if step == "stencil":
                value = (value + np.roll(value, 1, axis)) % 5
            elif step == "rows":
                value[(*lead, t % size)] = (value[(*lead, (t + 1) % size)] + 1) % 5
            elif step in ("pair", "trade"):
                value, other = other, (value + other) % 5 if step == "pair" else value
            elif step == "reduce":
                value = (value + value.max(axis, keepdims=True) + x) % 5
            elif value.max() > 3:
                value[(*lead, 0)], other = 1, other + 1
            else:
                value = value + 1
        loop = self.random.choice([
            f"for t in 0..{trips} {{ {body} }}",
            f"for t in 0..{count} {{ {body} }}",
            f"var $t = {count} * 0; while $t < {count} {{ let t = $t; {body} $t += 1; }}",
        ])  # fmt: skip
        self.update(name, f"var $_ = -{name}; {loop} $ = $ + 2 * $_;", value + 2 * other)

    def branch(self, name: str, x: np.ndarray) -> None:
        flag, is_set = self.integer(0, 2)
        axis, _, before = self.along(x)
        value = x.copy()
        value[(slice(None),) * axis + (0,)] = 4
        otherwise, other = self.random.choice(
            [("", x), (f"else {{ $ = flip($, axis = {axis}); }}", np.flip(x, axis))]
        )
        self.update(
            name, f"if {flag} > 0 {{ $[{before}0] = 4; }} {otherwise}", value if is_set else other
        )

    STEPS = (
        *Generator.STEPS,
        *(pad, roll, concat, halo, gather, gather, moving_slice, write, write),
        *(scatter, line, loop, loop, loop, branch),
    )


def generate_stateful(seed: int, steps: int = 6) -> Program:
    return StatefulGenerator(seed).program(steps)
