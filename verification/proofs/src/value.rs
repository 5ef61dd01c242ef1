//! Rust's types and values, as SMT terms.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::smt::{Term, WORD, and};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar {
    Bool,
    U32,
    Usize,
    /// A bit vector, since the code uses it for bits. The other numbers are integers.
    U64,
    U128,
    /// Made of literals alone. It must stay in the range where all the types that rustc could
    /// infer agree.
    Untyped,
    /// A `T`, which has only an identity.
    Generic,
}

impl Scalar {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "bool" => Self::Bool,
            "u32" => Self::U32,
            "usize" => Self::Usize,
            "u64" => Self::U64,
            "u128" => Self::U128,
            "T" => Self::Generic,
            _ => return None,
        })
    }

    pub fn sort(self) -> &'static str {
        match self {
            Self::Bool => "Bool",
            Self::U64 => WORD,
            _ => "Int",
        }
    }

    pub fn greatest(self) -> Option<u128> {
        match self {
            Self::U32 => Some(u32::MAX.into()),
            Self::Usize | Self::U64 => Some(u64::MAX.into()),
            Self::U128 => Some(u128::MAX),
            Self::Untyped => Some(i32::MAX as u128),
            Self::Bool | Self::Generic => None,
        }
    }
}

#[derive(Clone)]
pub enum Type {
    Scalar(Scalar),
    Slice {
        element: Scalar,
        is_mutable: bool,
    },
    /// Tuples have no name, and numbers for their fields.
    Struct(String, Vec<(String, Type)>),
    Enum(String, Vec<(String, Vec<Type>)>),
}

impl Type {
    pub fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }
}

#[derive(Clone, PartialEq)]
pub struct Slice {
    pub element: Scalar,
    pub length: Term,
    pub contents: Term,
    /// How often each `T` occurs in it.
    pub counts: Term,
}

impl Slice {
    pub const COUNTS: &str = "(Array Int Int)";

    pub fn sort(&self) -> String {
        format!("(Array Int {})", self.element.sort())
    }
}

#[derive(Clone, PartialEq)]
pub enum Value {
    Scalar(Scalar, Term),
    Slice(Slice),
    Struct(String, Vec<(String, Value)>),
    /// The number of the variant, and the fields of each variant that it might be.
    Enum(Term, BTreeMap<usize, Vec<Value>>),
    /// What an expression gives if it doesn't finish.
    Never,
}

pub const NONE: usize = 0;
pub const SOME: usize = 1;

impl Value {
    pub const UNIT: Self = Self::Struct(String::new(), Vec::new());

    pub fn variant(number: usize, fields: Vec<Self>) -> Self {
        Self::Enum(number.to_string(), [(number, fields)].into())
    }

    pub fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar, _) = self { Some(*scalar) } else { None }
    }

    pub fn field(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Struct(_, fields) = self else { return None };
        fields.iter_mut().find(|field| field.0 == name).map(|field| &mut field.1)
    }

    /// Gives literals the type that their place has.
    pub fn typed(self, wanted: Option<Scalar>) -> Self {
        match (self, wanted) {
            (Self::Scalar(Scalar::Untyped, term), Some(Scalar::U64)) => {
                Self::Scalar(Scalar::U64, format!("((_ int2bv 64) {term})"))
            }
            (Self::Scalar(Scalar::Untyped, term), Some(scalar)) => Self::Scalar(scalar, term),
            (value, _) => value,
        }
    }

    /// Two scalars, which must be of one type.
    pub fn pair(self, other: Self) -> Result<(Scalar, Term, Term)> {
        let (first, second) = (self.scalar(), other.scalar());
        match (self.typed(second), other.typed(first)) {
            (Self::Scalar(first, a), Self::Scalar(second, b)) if first == second => {
                Ok((first, a, b))
            }
            _ => bail!("the types differ"),
        }
    }

    /// What a derived `PartialEq` says. There is no other, since traits are refused.
    pub fn equals(self, other: Self) -> Result<Term> {
        let all = |a: Vec<Self>, b: Vec<Self>| {
            a.into_iter().zip(b).try_fold("true".to_owned(), |all, (a, b)| -> Result<Term> {
                Ok(and(&all, &a.equals(b)?))
            })
        };
        match (self, other) {
            (Self::Struct(name, a), Self::Struct(other, b)) if name == other => {
                let values = |fields: Vec<(_, Self)>| fields.into_iter().map(|it| it.1).collect();
                all(values(a), values(b))
            }
            (Self::Enum(tag, a), Self::Enum(other, mut b)) => {
                let mut term = format!("(= {tag} {other})");
                for (number, fields) in a {
                    let same = all(fields, b.remove(&number).unwrap_or_default())?;
                    term = and(&term, &format!("(=> (= {tag} {number}) {same})"));
                }
                Ok(term)
            }
            (a, b) => a.pair(b).map(|(_, a, b)| format!("(= {a} {b})")),
        }
    }
}
