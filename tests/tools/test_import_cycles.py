"""The lint for circular imports, on crates of three files."""

import subprocess

import pytest
from broker import ROOT

LIB = "mod a; mod b; pub use a::A; pub use b::{B, make as build};"
B_IMPORTS_A = "use crate::A; pub struct B(A); pub fn make() {}"


def lint(crate, a, lib=LIB):
    (crate / "src/b").mkdir(parents=True)
    (crate / "src/lib.rs").write_text(lib)
    (crate / "src/a.rs").write_text(f"pub struct A; {a}")
    (crate / "src/b/mod.rs").write_text(B_IMPORTS_A)
    command = [ROOT / "tests/import-cycles", crate]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stderr == ""
    return done.returncode, [line.strip() for line in done.stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("use crate::b::B;", "B"),
        ("use super::{b::{self, B as Other,}, A};", "B"),
        ("use crate::build;", "make"),
        ("use crate::b; fn f() { b::make() }", "make"),
        ("use crate::b::*; fn f(_: B) {}", "B"),
        ("fn f<'a>(_: &'a str) { g('\"', crate::B::new(), '\"') }", "B"),
        ("pub(crate) use crate::b::B; fn f(_: B) {}", "B"),
        ("mod inner { use super::super::B; }", "B"),
        ("#[cfg(test)] mod tests { fn f() {} } use crate::B;", "B"),
    ],
)
def test_a_circle_is_printed_with_its_names(tmp_path, code, name):
    circle = [f"a.rs imports {name} from b/mod.rs", "b/mod.rs imports A from a.rs"]
    assert lint(tmp_path, code) == (1, circle)


@pytest.mark.parametrize(
    "code",
    [
        "pub(crate) use crate::b::B;",
        "use other::b::B;",
        "/// See [`crate::B`].\n/* crate::B */",
        'const TEXT: [&str; 2] = ["\\" crate::B", r#"" crate::B"#];',
        "#[cfg(test)] mod tests { fn f() {} use crate::B; }",
        "#[cfg(test)] mod tests;",
    ],
)
def test_what_is_no_import(tmp_path, code):
    assert lint(tmp_path, code) == (0, [])


def test_a_parent_that_uses_its_child_imports_it(tmp_path):
    lib = f"{LIB} struct Root(a::A);"
    circle = ["a.rs imports Root from lib.rs", "lib.rs imports A from a.rs"]
    assert lint(tmp_path, "use super::Root;", lib) == (1, circle)
