//! From the types in the source to unknown values of them, and choices between values.

use anyhow::{Result, bail};
use syn::spanned::Spanned;

use crate::machine::Machine;
use crate::smt::Term;
use crate::source::Definition;
use crate::value::*;

impl Machine<'_> {
    pub fn type_of(&self, written: &syn::Type) -> Result<Type> {
        let refusal = || self.refuse(written, "this type");
        match written {
            syn::Type::Reference(reference) => {
                let syn::Type::Slice(slice) = &*reference.elem else { return Err(refusal()) };
                let element = self.type_of(&slice.elem)?.scalar();
                let element = element.filter(|it| matches!(it, Scalar::U64 | Scalar::Generic));
                let is_mutable = reference.mutability.is_some();
                Ok(Type::Slice { element: element.ok_or_else(refusal)?, is_mutable })
            }
            syn::Type::Tuple(tuple) => {
                let fields = tuple.elems.iter().enumerate();
                let fields =
                    fields.map(|(index, it)| Ok((index.to_string(), self.plain_type(it)?)));
                Ok(Type::Struct(String::new(), fields.collect::<Result<_>>()?))
            }
            syn::Type::Path(path) if path.qself.is_none() && path.path.segments.len() == 1 => {
                let segment = &path.path.segments[0];
                match &segment.arguments {
                    syn::PathArguments::None => self.type_named(&segment.ident.to_string()),
                    syn::PathArguments::AngleBracketed(inner) if segment.ident == "Option" => {
                        let Some(syn::GenericArgument::Type(inner)) = inner.args.first() else {
                            return Err(refusal());
                        };
                        let some = ("Some".into(), vec![self.plain_type(inner)?]);
                        Ok(Type::Enum("Option".into(), vec![("None".into(), vec![]), some]))
                    }
                    _ => Err(refusal()),
                }
                .map_err(|_| refusal())
            }
            _ => Err(refusal()),
        }
    }

    /// Slices are only ever parameters, so that no two names share one.
    pub fn plain_type(&self, written: &syn::Type) -> Result<Type> {
        match self.type_of(written)? {
            Type::Slice { .. } => Err(self.refuse(&written.span(), "a slice here")),
            plain => Ok(plain),
        }
    }

    pub fn type_named(&self, name: &str) -> Result<Type> {
        let name = if name == "Self" { self.frame.owner.unwrap_or(name) } else { name };
        match (self.program.find(self.frame.file, name), Scalar::named(name)) {
            (None, Some(scalar)) => Ok(Type::Scalar(scalar)),
            (Some((_, Definition::Struct(item))), None) => {
                let fields = item.fields.iter().map(|field| match &field.ident {
                    Some(name) => Ok((name.to_string(), self.plain_type(&field.ty)?)),
                    None => bail!("a field of {name} has no name"),
                });
                Ok(Type::Struct(name.to_owned(), fields.collect::<Result<_>>()?))
            }
            (Some((_, Definition::Enum(item))), None) => {
                let variants = item.variants.iter().map(|variant| {
                    let fields = variant.fields.iter().map(|field| self.plain_type(&field.ty));
                    Ok((variant.ident.to_string(), fields.collect::<Result<_>>()?))
                });
                Ok(Type::Enum(name.to_owned(), variants.collect::<Result<_>>()?))
            }
            _ => bail!("no type is called {name}"),
        }
    }

    /// Any value of a type.
    pub fn unknown(&mut self, of: &Type, label: &str) -> Value {
        match of {
            &Type::Scalar(scalar) => {
                let term = self.script.declare(scalar.sort(), label);
                if let (Some(greatest), "Int") = (scalar.greatest(), scalar.sort()) {
                    self.script.assume(&format!("(<= 0 {term} {greatest})"));
                }
                Value::Scalar(scalar, term)
            }
            &Type::Slice { element, .. } => {
                let length = self.script.declare("Int", &format!("{label}.len"));
                self.script.assume(&format!("(<= 0 {length} {})", u64::MAX));
                self.unknown_contents(element, length, label)
            }
            Type::Struct(name, fields) => {
                let field = |(name, of): &(String, Type)| {
                    (name.clone(), self.unknown(of, &format!("{label}.{name}")))
                };
                Value::Struct(name.clone(), fields.iter().map(field).collect())
            }
            Type::Enum(_, variants) => {
                let tag = self.script.declare("Int", &format!("{label}.variant"));
                self.script.assume(&format!("(< (- 1) {tag} {})", variants.len()));
                let fields = variants.iter().map(|(name, fields)| {
                    fields.iter().map(|of| self.unknown(of, &format!("{label}.{name}"))).collect()
                });
                Value::Enum(tag, fields.enumerate().collect())
            }
        }
    }

    pub fn unknown_contents(&mut self, element: Scalar, length: Term, label: &str) -> Value {
        let mut slice = Slice { element, length, contents: Term::new(), counts: "0".into() };
        slice.contents = self.script.declare(&slice.sort(), label);
        if element == Scalar::Generic {
            slice.counts = self.script.declare(Slice::COUNTS, &format!("{label}.counts"));
        }
        Value::Slice(slice)
    }

    /// `a` if the condition holds, and otherwise `b`.
    pub fn choose(&mut self, condition: &str, a: Value, b: Value) -> Result<Value> {
        let mut term = |sort: &str, a: Term, b: Term| {
            if a == b { a } else { self.script.define(sort, format!("(ite {condition} {a} {b})")) }
        };
        Ok(match (a, b) {
            (Value::Never, value) | (value, Value::Never) => value,
            (Value::Slice(a), Value::Slice(b)) => Value::Slice(Slice {
                contents: term(&a.sort(), a.contents, b.contents),
                counts: term(Slice::COUNTS, a.counts, b.counts),
                length: term("Int", a.length, b.length),
                element: a.element,
            }),
            (Value::Struct(name, a), Value::Struct(_, b)) => {
                let fields = a.into_iter().zip(b);
                let fields = fields.map(|(a, b)| Ok((a.0, self.choose(condition, a.1, b.1)?)));
                Value::Struct(name, fields.collect::<Result<_>>()?)
            }
            (Value::Enum(tag, a), Value::Enum(other, mut variants)) => {
                let tag = term("Int", tag, other);
                for (number, mut fields) in a {
                    if let Some(others) = variants.remove(&number) {
                        let both = fields.into_iter().zip(others);
                        fields = both
                            .map(|(a, b)| self.choose(condition, a, b))
                            .collect::<Result<_>>()?;
                    }
                    variants.insert(number, fields);
                }
                Value::Enum(tag, variants)
            }
            (a, b) => {
                let (scalar, a, b) = a.pair(b)?;
                Value::Scalar(scalar, term(scalar.sort(), a, b))
            }
        })
    }
}
