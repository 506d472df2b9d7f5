//! A plain function that returns a future, as `#[async_trait]` leaves one.

use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, GenericArgument, Ident, Local, Pat, PathArguments, Stmt, Type, TypeImplTrait,
    TypeParamBound, TypeTraitObject,
};

use crate::ast::{Argument, bindings};
use crate::fragments::{bare, bare_type};

#[derive(Clone, Copy)]
pub(crate) enum Wrapper {
    /// `async move { .. }`
    Async,
    /// `Box::pin(async move { .. })`
    Boxed,
}

/// The `T` of `Pin<Box<dyn Future<Output = T>>>` or `impl Future<Output = T>`.
pub(crate) fn output(ty: &Type) -> Option<Type> {
    let of_path = |path: &syn::Path| {
        let PathArguments::AngleBracketed(generics) = &path.segments.last()?.arguments else {
            return None;
        };
        generics.args.iter().find_map(|argument| match argument {
            GenericArgument::AssocType(output) if output.ident == "Output" => {
                Some(output.ty.clone())
            }
            GenericArgument::Type(inner) => output(inner),
            _ => None,
        })
    };
    match bare_type(ty) {
        Type::Path(ty) => of_path(&ty.path),
        Type::TraitObject(TypeTraitObject { bounds, .. })
        | Type::ImplTrait(TypeImplTrait { bounds, .. }) => {
            bounds.iter().find_map(|bound| match bound {
                TypeParamBound::Trait(bound) => of_path(&bound.path),
                _ => None,
            })
        }
        _ => None,
    }
}

/// The async block that is the whole of `block`.
pub(crate) fn body(block: &Block) -> Option<(Wrapper, Block)> {
    let [Stmt::Expr(expr, None)] = &block.stmts[..] else {
        return None;
    };
    let (wrapper, future) = match bare(expr) {
        Expr::Call(call) if is_box_pin(&call.func) => (Wrapper::Boxed, call.args.first()?),
        future => (Wrapper::Async, future),
    };
    match bare(future) {
        Expr::Async(future) => Some((wrapper, future.block.clone())),
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let names = function.path.segments.iter().map(|segment| &segment.ident);
    names.rev().take(2).eq(["pin", "Box"])
}

/// `#[async_trait]` renames each pattern to `__argN` and binds it in the body. Those statements
/// are taken out and returned, so that options can name the patterns' variables.
///
/// Where another attribute has wrapped the body since, the argument stays whole, and so is all
/// in the key.
pub(crate) fn take_patterns(body: &mut Block, arguments: &mut Vec<Argument>) -> Vec<Stmt> {
    let mut wildcards = Wildcards(Vec::new());
    wildcards.visit_block_mut(body);
    arguments.retain(|argument| !wildcards.0.contains(&argument.name));

    let is_pattern = |statement: &mut Stmt| {
        let Stmt::Local(local) = statement else {
            return false;
        };
        let place = source(local).and_then(|source| {
            arguments
                .iter()
                .position(|argument| argument.name == *source)
        });
        if let Some(place) = place {
            arguments.splice(place..=place, bindings(&local.pat, None));
        }
        place.is_some()
    };
    body.stmts.extract_if(.., is_pattern).collect()
}

/// The `__argN` of `let pattern = { ..; __argN };` or `let pattern = __argN;`.
fn source(local: &Local) -> Option<&Ident> {
    let value = match &*local.init.as_ref()?.expr {
        Expr::Block(block) => match block.block.stmts.last()? {
            Stmt::Expr(value, None) => value,
            _ => return None,
        },
        value => value,
    };
    let Expr::Path(value) = value else {
        return None;
    };
    let name = value.path.get_ident()?;
    name.to_string().starts_with("__arg").then_some(name)
}

/// Finds each `let __argN = __argN;`. That argument was `_`, and nothing can depend on it.
struct Wildcards(Vec<Ident>);

impl VisitMut for Wildcards {
    fn visit_local_mut(&mut self, local: &mut Local) {
        match (source(local), &local.pat) {
            (Some(source), Pat::Ident(bound)) if bound.ident == *source => {
                self.0.push(source.clone())
            }
            (Some(_), _) => {}
            (None, _) => visit_mut::visit_local_mut(self, local),
        }
    }
}
