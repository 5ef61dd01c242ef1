//! Operators, casts and methods of numbers, with the conditions under which they don't overflow.

use anyhow::Result;
use syn::spanned::Spanned;

use crate::machine::Machine;
use crate::smt::Term;
use crate::value::{Scalar, Value};

/// Conditions that are stricter than Rust, which would go on without a panic.
pub const KEEPS_BITS: &str = "the shift loses no bits";
pub const FITS_ANY_TYPE: &str = "a number of unknown type is small";

fn integer(scalar: Scalar, term: Term) -> Term {
    if scalar == Scalar::U64 { format!("(bv2nat {term})") } else { term }
}

/// The term modulo the size of the type.
fn wrapped(scalar: Scalar, term: &str) -> Option<Term> {
    let greatest = scalar.greatest()?;
    match scalar {
        Scalar::U64 => Some(format!("((_ int2bv 64) {term})")),
        Scalar::Untyped => None,
        _ => Some(format!("(ite (<= 0 {term} {greatest}) {term} (mod {term} (+ {greatest} 1)))")),
    }
}

impl Machine<'_> {
    /// Checks that an exact result is in the range of its type.
    pub fn in_range(
        &mut self,
        scalar: Scalar,
        term: Term,
        what: &'static str,
        at: &impl Spanned,
    ) -> Result<Value> {
        let greatest = scalar.greatest().ok_or_else(|| self.refuse(at, "this arithmetic"))?;
        let term = self.script.define("Int", term);
        if !term.parse().is_ok_and(|number: u128| number <= greatest) {
            let what = if scalar == Scalar::Untyped { FITS_ANY_TYPE } else { what };
            self.check(&format!("(<= 0 {term} {greatest})"), what, at);
        }
        Ok(match scalar {
            Scalar::U64 => self.scalar(scalar, format!("((_ int2bv 64) {term})")),
            _ => Value::Scalar(scalar, term),
        })
    }

    fn check_divisor(&mut self, divisor: &str, at: &impl Spanned) {
        if !divisor.parse().is_ok_and(|number: u128| number > 0) {
            self.check(&format!("(> {divisor} 0)"), "the divisor is not zero", at);
        }
    }

    pub fn operate(
        &mut self,
        operator: &str,
        a: Value,
        b: Value,
        at: &impl Spanned,
    ) -> Result<Value> {
        let file = self.frame.file;
        let refusal = || file.refuse(at, "this operator on these types");
        if let "==" | "!=" = operator {
            let same = a.equals(b).map_err(|_| refusal())?;
            let term = if operator == "==" { same } else { format!("(not {same})") };
            return Ok(self.scalar(Scalar::Bool, term));
        }
        if let "<<" | ">>" = operator {
            return self.shift(operator, a, b, at);
        }
        let (scalar, a, b) = a.pair(b).map_err(|_| refusal())?;
        scalar.greatest().ok_or_else(refusal)?;
        let (scalar, name) = match (scalar, operator) {
            (Scalar::U64, "&") => (scalar, "bvand"),
            (Scalar::U64, "|") => (scalar, "bvor"),
            (Scalar::U64, "^") => (scalar, "bvxor"),
            (Scalar::U64, "-") => {
                self.check(&format!("(bvuge {a} {b})"), "no overflow", at);
                (scalar, "bvsub")
            }
            (Scalar::U64, _) => return Err(refusal()),
            (_, "+" | "-" | "*") => {
                return self.in_range(scalar, format!("({operator} {a} {b})"), "no overflow", at);
            }
            (_, "/" | "%") => {
                self.check_divisor(&b, at);
                (scalar, if operator == "/" { "div" } else { "mod" })
            }
            (_, "<" | "<=" | ">" | ">=") => (Scalar::Bool, operator),
            _ => return Err(refusal()),
        };
        Ok(self.scalar(scalar, format!("({name} {a} {b})")))
    }

    fn shift(&mut self, operator: &str, a: Value, b: Value, at: &impl Spanned) -> Result<Value> {
        let (
            Value::Scalar(scalar, a),
            Value::Scalar(Scalar::U32 | Scalar::Usize | Scalar::Untyped, b),
        ) = (a, b)
        else {
            return Err(self.refuse(at, "this shift"));
        };
        let bits = scalar.greatest().ok_or_else(|| self.refuse(at, "this shift"))?.count_ones();
        let power = b.parse().ok().filter(|&b: &u32| b < bits).map(|b| 1u128 << b);
        if power.is_none() {
            if bits > 64 {
                return Err(self.refuse(at, "a shift of 128 bits by a variable"));
            }
            let what =
                if scalar == Scalar::Untyped { FITS_ANY_TYPE } else { "the shift is in range" };
            self.check(&format!("(< {b} {bits})"), what, at);
        }
        let term = match (scalar, operator, power) {
            (Scalar::U64, "<<", _) => format!("(bvshl {a} (distance {b}))"),
            (Scalar::U64, _, _) => format!("(bvlshr {a} (distance {b}))"),
            (_, ">>", Some(power)) => format!("(div {a} {power})"),
            (_, ">>", None) => format!("(shr {a} {b})"),
            (_, _, Some(power)) => {
                return self.in_range(scalar, format!("(* {a} {power})"), KEEPS_BITS, at);
            }
            (_, _, None) => return self.in_range(scalar, format!("(shl {a} {b})"), KEEPS_BITS, at),
        };
        Ok(self.scalar(scalar, term))
    }

    pub fn cast(&mut self, value: Value, to: Option<Scalar>) -> Option<Value> {
        let (Value::Scalar(from, term), to) = (value, to?) else { return None };
        let term = self.script.define("Int", integer(from, term));
        let is_exact = from.greatest()? <= to.greatest()? && to != Scalar::U64;
        let term = if is_exact { term } else { wrapped(to, &term)? };
        Some(self.scalar(to, term))
    }

    pub fn number_method(
        &mut self,
        receiver: Value,
        argument: Option<Value>,
        name: &syn::Ident,
    ) -> Result<Value> {
        let file = self.frame.file;
        let refusal = || file.refuse(name, "this method on these types");
        let Some(argument) = argument else {
            let Value::Scalar(scalar, a) = receiver else { return Err(refusal()) };
            let result = match (scalar, &*name.to_string()) {
                (Scalar::U64, "trailing_zeros" | "leading_zeros") => Scalar::U32,
                (Scalar::Usize, "is_power_of_two") => Scalar::Bool,
                (Scalar::Usize, "ilog2") => {
                    self.check(&format!("(> {a} 0)"), "the logarithm is not of zero", name);
                    Scalar::U32
                }
                _ => return Err(refusal()),
            };
            return Ok(self.scalar(result, format!("({name} {a})")));
        };
        let Ok((Scalar::Usize, a, b)) = receiver.pair(argument) else { return Err(refusal()) };
        let least = |a: &str, b: &str| format!("(ite (< {a} {b}) {a} {b})");
        let wrapping = |operator| wrapped(Scalar::Usize, &format!("({operator} {a} {b})"));
        let saturating = |operator| least(&format!("({operator} {a} {b})"), &u64::MAX.to_string());
        let term = match &*name.to_string() {
            "min" => least(&a, &b),
            "max" => format!("(ite (< {a} {b}) {b} {a})"),
            "abs_diff" => format!("(ite (< {a} {b}) (- {b} {a}) (- {a} {b}))"),
            "saturating_sub" => format!("(ite (< {a} {b}) 0 (- {a} {b}))"),
            "saturating_add" => saturating("+"),
            "saturating_mul" => saturating("*"),
            "wrapping_add" => wrapping("+").ok_or_else(refusal)?,
            "wrapping_sub" => wrapping("-").ok_or_else(refusal)?,
            "wrapping_mul" => wrapping("*").ok_or_else(refusal)?,
            "div_ceil" => {
                self.check_divisor(&b, name);
                format!("(div (+ {a} {b} (- 1)) {b})")
            }
            "is_multiple_of" => {
                let term = format!("(= 0 (ite (= {b} 0) {a} (mod {a} {b})))");
                return Ok(self.scalar(Scalar::Bool, term));
            }
            _ => return Err(refusal()),
        };
        Ok(self.scalar(Scalar::Usize, term))
    }
}
