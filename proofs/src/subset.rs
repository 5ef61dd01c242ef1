//! Refuses the marks on items and expressions that the translator would otherwise pass over.

use anyhow::Result;
use syn::visit::{self, Visit};

use crate::source::{File, are_known};

struct Checker<'a> {
    file: &'a File,
    outcome: Result<()>,
}

pub fn check(file: &File, parsed: &syn::File) -> Result<()> {
    let mut checker = Checker { file, outcome: Ok(()) };
    checker.visit_file(parsed);
    checker.outcome
}

impl Visit<'_> for Checker<'_> {
    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        if !are_known(std::slice::from_ref(attribute)) {
            self.outcome = Err(self.file.refuse(attribute, "this attribute or clause"));
        }
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        if signature.asyncness.is_some() || signature.unsafety.is_some() {
            self.outcome = Err(self.file.refuse(signature, "this kind of function"));
        }
        visit::visit_signature(self, signature);
    }

    /// With no bounds, code can do nothing with a `T` but move it.
    fn visit_generics(&mut self, generics: &syn::Generics) {
        let is_plain = |it: &syn::TypeParam| it.ident == "T" && it.bounds.is_empty();
        if generics.type_params().filter(|it| is_plain(it)).count() != generics.params.len()
            || generics.where_clause.is_some()
        {
            self.outcome = Err(self.file.refuse(generics, "generics other than `<T>`"));
        }
    }
}

pub fn has_loop(body: &syn::Block) -> bool {
    struct Finder(bool);
    impl Visit<'_> for Finder {
        fn visit_expr_while(&mut self, _: &syn::ExprWhile) {
            self.0 = true;
        }
    }
    let mut finder = Finder(false);
    finder.visit_block(body);
    finder.0
}
