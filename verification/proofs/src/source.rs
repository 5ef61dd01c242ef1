//! Reads the source files, with the contracts in their `//@` comments.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use syn::spanned::Spanned;
use syn::{Attribute, Expr, ImplItem, Item, UseTree};

use crate::subset::{self, is_harmless};

pub const LOGIC: &str = "src/logic";
pub const THEOREMS: &str = "verification/proofs/theorems";

/// Names are looked up in every module, so no item may have one that Rust or contracts give.
const RESERVED: [&str; 10] = [
    "drop",
    "size_of",
    "size_of_val",
    "align_of",
    "align_of_val",
    "Option",
    "Some",
    "None",
    "old",
    "count",
];

#[derive(Clone)]
pub struct File {
    pub module: String,
    pub path: String,
    pub text: String,
}

/// The modules that the two `mod.rs` files declare.
pub fn read(root: &Path) -> Result<Vec<File>> {
    let read = |path: &str| std::fs::read_to_string(root.join(path)).context(path.to_owned());
    let mut files = Vec::new();
    for folder in [LOGIC, THEOREMS] {
        let text = read(&format!("{folder}/mod.rs"))?;
        if text.lines().any(|line| line.trim().starts_with("//@")) {
            bail!("{folder}/mod.rs may hold no clause");
        }
        for item in syn::parse_file(&text)?.items {
            match item {
                Item::Mod(item) if folder == THEOREMS && item.ident == "logic" => {}
                Item::Mod(item) if item.content.is_none() && item.attrs.iter().all(is_harmless) => {
                    let path = format!("{folder}/{}.rs", item.ident);
                    files.push(File { module: item.ident.to_string(), text: read(&path)?, path });
                }
                _ => bail!("{folder}/mod.rs may hold only plain `mod` lines"),
            }
        }
    }
    Ok(files)
}

impl File {
    pub fn place(&self, node: &impl Spanned) -> String {
        let start = node.span().start();
        let line = self.text.lines().nth(start.line - 1).unwrap_or_default();
        format!("{}:{}:{}\n      {}", self.path, start.line, start.column + 1, line.trim())
    }

    pub fn refuse(&self, node: &impl Spanned, what: &str) -> anyhow::Error {
        anyhow!("can't translate {what}, at {}", self.place(node))
    }

    /// Each `//@` comment becomes an attribute, or a macro call for `use`, on the same line.
    fn parse(&self) -> Result<syn::File> {
        let is_misplaced = |line: &&str| line.contains("//@") && !line.trim().starts_with("//@");
        if let Some(line) = self.text.lines().find(is_misplaced) {
            bail!("can't translate a clause that doesn't start its line, in {}: {line}", self.path);
        }
        let lines = self.text.lines().map(|line| {
            let Some(clause) = line.trim().strip_prefix("//@") else { return line.to_owned() };
            match clause.trim().split_once(' ').unwrap_or((clause, "")) {
                ("use", call) => format!("lemma!({call});"),
                (keyword, claim) => format!("#[{keyword}({})]", as_rust(claim)),
            }
        });
        syn::parse_file(&lines.collect::<Vec<_>>().join("\n"))
            .map_err(|error| self.refuse(&error.span(), &format!("this ({error})")))
    }
}

/// `forall |n: T| a ==> b` becomes `|n: T| if a { b } else { true }`.
fn as_rust(claim: &str) -> String {
    if let Some((variable, body)) = claim.strip_prefix("forall |").and_then(|c| c.split_once('|')) {
        format!("|{variable}| {}", as_rust(body))
    } else if let Some((premise, conclusion)) = claim.split_once(" ==> ") {
        format!("if {premise} {{ {} }} else {{ true }}", as_rust(conclusion))
    } else {
        claim.to_owned()
    }
}

pub fn clauses(file: &File, attributes: &[Attribute], keyword: &str) -> Result<Vec<Expr>> {
    let found = attributes.iter().filter(|attribute| attribute.path().is_ident(keyword));
    found.map(|it| it.parse_args().map_err(|_| file.refuse(it, "this clause"))).collect()
}

pub struct Function {
    pub name: String,
    /// The type whose `impl` has it.
    pub owner: Option<String>,
    pub signature: syn::Signature,
    pub body: syn::Block,
    pub requires: Vec<Expr>,
    pub ensures: Vec<Expr>,
}

pub enum Definition {
    Function(Box<Function>),
    Constant(syn::ItemConst),
    Struct(syn::ItemStruct),
    Enum(syn::ItemEnum),
}

pub struct Program<'a> {
    /// By module or type, and name.
    items: BTreeMap<(String, String), (&'a File, Definition)>,
}

impl<'a> Program<'a> {
    pub fn parse(files: &'a [File]) -> Result<Self> {
        let mut program = Self { items: BTreeMap::new() };
        for file in files {
            let parsed = file.parse()?;
            if let Some((place, what)) = subset::first_refusal(&parsed) {
                return Err(file.refuse(&place, what));
            }
            for item in parsed.items {
                program.add_item(file, item)?;
            }
        }
        Ok(program)
    }

    fn add_item(&mut self, file: &'a File, item: Item) -> Result<()> {
        let (name, definition) = match item {
            Item::Use(item) if is_local(&item.tree, true) => return Ok(()),
            Item::Const(item) => (item.ident.clone(), Definition::Constant(item)),
            Item::Struct(item) => (item.ident.clone(), Definition::Struct(item)),
            Item::Enum(item) => (item.ident.clone(), Definition::Enum(item)),
            Item::Fn(it) => return self.add_function(file, None, &it.attrs, it.sig, *it.block),
            Item::Impl(item) if item.trait_.is_none() => {
                let owner = item.self_ty.span().source_text();
                for member in item.items {
                    let ImplItem::Fn(it) = member else {
                        return Err(file.refuse(&member, "this member"));
                    };
                    self.add_function(file, owner.clone(), &it.attrs, it.sig, it.block)?;
                }
                return Ok(());
            }
            item => return Err(file.refuse(&item, "this item")),
        };
        self.add(file, &file.module, &name, definition)
    }

    fn add_function(
        &mut self,
        file: &'a File,
        owner: Option<String>,
        attributes: &[Attribute],
        signature: syn::Signature,
        body: syn::Block,
    ) -> Result<()> {
        let (scope, name) = (owner.clone().unwrap_or(file.module.clone()), signature.ident.clone());
        let function = Function {
            name: format!("{scope}::{name}"),
            owner,
            signature,
            body,
            requires: clauses(file, attributes, "requires")?,
            ensures: clauses(file, attributes, "ensures")?,
        };
        self.add(file, &scope, &name, Definition::Function(Box::new(function)))
    }

    fn add(
        &mut self,
        file: &'a File,
        scope: &str,
        name: &syn::Ident,
        it: Definition,
    ) -> Result<()> {
        let is_type = !matches!(it, Definition::Function(_) | Definition::Constant(_));
        let text = name.to_string();
        // Values know their type by its bare name.
        if RESERVED.contains(&&*text)
            || is_type && self.items.keys().any(|(_, other)| *other == text)
            || self.items.insert((scope.to_owned(), text), (file, it)).is_some()
        {
            return Err(file.refuse(name, "a name that is taken"));
        }
        Ok(())
    }

    pub fn get(&self, scope: &str, name: &str) -> Option<(&'a File, &Definition)> {
        self.items.get(&(scope.to_owned(), name.to_owned())).map(|(file, it)| (*file, it))
    }

    /// A bare name is that of an item in `file`, or else of one item in all the other modules.
    pub fn find(&self, file: &File, name: &str) -> Option<(&'a File, &Definition)> {
        self.get(&file.module, name).or_else(|| {
            let mut found = self
                .items
                .iter()
                .filter(|((scope, other), (file, _))| other == name && *scope == file.module);
            let (_, (file, definition)) = found.next()?;
            found.next().is_none().then_some((*file, definition))
        })
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&'a File, &Definition)> {
        self.items.values().map(|(file, definition)| (*file, definition))
    }

    pub fn functions(&self) -> impl Iterator<Item = (&'a File, &Function)> {
        self.definitions().filter_map(|(file, definition)| match definition {
            Definition::Function(function) => Some((file, &**function)),
            _ => None,
        })
    }
}

/// Whether an import brings only these modules' items, under their own names.
fn is_local(tree: &UseTree, is_root: bool) -> bool {
    match tree {
        UseTree::Path(path) if is_root => path.ident == "super" && is_local(&path.tree, false),
        UseTree::Path(path) => path.ident != "super" && is_local(&path.tree, false),
        UseTree::Group(group) => group.items.iter().all(|tree| is_local(tree, is_root)),
        UseTree::Name(_) | UseTree::Glob(_) => !is_root,
        UseTree::Rename(_) => false,
    }
}
