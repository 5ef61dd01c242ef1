//! SMT-LIB text. It has no quantifiers, so a goal that fails comes with a counterexample.

use std::fmt::Write;

pub type Term = String;

pub const WORD: &str = "(_ BitVec 64)";

pub fn and(a: &str, b: &str) -> Term {
    match (a, b) {
        ("false", _) | (_, "false") => "false".into(),
        ("true", other) | (other, "true") => other.into(),
        _ => format!("(and {a} {b})"),
    }
}

pub fn not(a: &str) -> Term {
    match a {
        "true" => "false".into(),
        "false" => "true".into(),
        _ => format!("(not {a})"),
    }
}

/// Shifts and counts of bits, each as a table of its 64 cases, which keeps the arithmetic linear.
/// `distance` is what a word is shifted by.
pub fn prelude() -> String {
    let mut text = String::new();
    let mut table = |head: &str, case: &dyn Fn(u32, u128) -> String, otherwise: &str| {
        let cases: String = (0..64).map(|k| format!("(ite {} ", case(k, 1 << k))).collect();
        writeln!(text, "(define-fun {head} {cases}{otherwise}{})", ")".repeat(64)).unwrap();
    };
    let bit = |k| format!("(= ((_ extract {k} {k}) w) #b1)");
    let (of_two, of_word) = ("((x Int) (k Int)) Int", format!("((w {WORD})) Int"));
    table(&format!("shl {of_two}"), &|k, power| format!("(<= k {k}) (* x {power})"), "0");
    table(&format!("shr {of_two}"), &|k, power| format!("(<= k {k}) (div x {power})"), "0");
    table("ilog2 ((x Int)) Int", &|k, power| format!("(< x {}) {k}", 2 * power), "64");
    table("is_power_of_two ((x Int)) Bool", &|_, power| format!("(= x {power}) true"), "false");
    table(&format!("trailing_zeros {of_word}"), &|k, _| format!("{} {k}", bit(k)), "64");
    table(&format!("leading_zeros {of_word}"), &|k, _| format!("{} {k}", bit(63 - k)), "64");
    text + &format!(
        "(define-fun distance ((k Int)) {WORD} ((_ zero_extend 58) ((_ int2bv 6) k)))\n"
    )
}

#[derive(Default)]
pub struct Script {
    pub text: String,
    names: usize,
}

impl Script {
    /// An unknown.
    pub fn declare(&mut self, sort: &str, label: &str) -> Term {
        self.names += 1;
        let name = format!("{label}@{}", self.names);
        writeln!(self.text, "(declare-const {name} {sort})").unwrap();
        name
    }

    /// A name for `term`, so that the text grows only with the code.
    pub fn define(&mut self, sort: &str, term: Term) -> Term {
        if !term.starts_with('(') {
            return term;
        }
        self.names += 1;
        writeln!(self.text, "(define-fun t{} () {sort} {term})", self.names).unwrap();
        format!("t{}", self.names)
    }

    pub fn assume(&mut self, fact: &str) {
        writeln!(self.text, "(assert {fact})").unwrap();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Expect {
    /// The script describes a failure, which must be impossible.
    Unsat,
    /// The script describes getting somewhere, which must be possible.
    Sat,
}

#[derive(Clone)]
pub struct Goal {
    pub function: String,
    /// What is claimed, and where.
    pub description: String,
    pub script: String,
    pub expect: Expect,
}
