//! The options that only a miss evaluates.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;

use super::Expansion;
use crate::attr::{Timing, Ttl};
use crate::mentions::hidden;

impl Expansion<'_> {
    /// An expression of the library's `Options`.
    pub(super) fn terms(&self) -> TokenStream {
        let Self {
            options,
            cache,
            version,
            ..
        } = self;
        let at = Span::call_site().located_at(self.function.output.span());
        let (private, policy) = (self.private_at(at), self.policy());
        let cache = syn::Ident::new(&cache.to_string(), cache.span().located_at(at));
        let mut terms = if options.local {
            quote_spanned!(at=> #private::Options::local(#cache, &#policy))
        } else {
            quote_spanned!(at=> #private::Options::shared(#cache, &#policy))
        };
        terms.extend(quote!(.version(#version)));
        terms.extend(options.guard.iter().map(|guard| quote!(.guard(&(#guard)))));
        terms.extend(
            options
                .capacity
                .iter()
                .map(|capacity| quote!(.capacity(#capacity))),
        );
        if let tags @ [_, ..] = &options.tags[..] {
            terms.extend(quote!(.tags([#(::std::format!(#tags)),*])));
        }
        terms
    }

    fn policy(&self) -> TokenStream {
        let Self {
            options, library, ..
        } = self;
        let ttl = match (&options.policy, &options.ttl) {
            (Some(policy), _) => return quote!((#policy)),
            (None, Some(Ttl::Fixed(ttl))) => self.duration(ttl),
            (None, _) => self.duration(&Timing::Forever),
        };
        let mut policy = quote!(#library::Policy::new(#ttl));
        policy.extend(options.lock.iter().map(|lock| quote!(.lock(#lock))));
        for (name, timing) in &options.timings {
            let duration = self.duration(timing);
            policy.extend(quote!(.#name(#duration)));
        }
        policy
    }

    fn duration(&self, timing: &Timing) -> TokenStream {
        let Self {
            library, private, ..
        } = self;
        match timing {
            Timing::Literal(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                quote!(::core::time::Duration::new(#seconds, #nanos))
            }
            Timing::Forever => quote!(#library::Policy::FOREVER),
            Timing::Expr(expr) => quote!(#private::duration(#expr)),
        }
    }

    /// The calls that tell the library's `Rules` what the function's errors mean.
    pub(super) fn error_rules(&self) -> TokenStream {
        let Self {
            options, returns, ..
        } = self;
        let error = hidden("error");
        let mut rules = TokenStream::new();
        if let Some(absent) = &options.absent {
            let pattern = pattern_of(absent);
            rules.extend(quote!(.absent(|#error| ::core::matches!(#error, #pattern))));
        }
        rules.extend(options.failure.iter().map(|failure| match failure {
            Expr::Closure(_) => quote!(.failure(#failure)),
            _ => quote!(.failure(|#error| (#failure)(#error))),
        }));
        // A probe cannot see lifetimes, and an error that borrows cannot be handed to others.
        if !self.output_borrows() {
            rules.extend(quote!(.sharing((&&#returns.error()).__cached_sharing())));
        }
        rules
    }

    /// The rules, with the `ttl` closure if there is one.
    pub(super) fn final_rules(&self) -> TokenStream {
        let rules = &self.rules;
        match &self.options.ttl {
            Some(Ttl::Computed(Expr::Closure(closure))) => self.with_ttl(closure),
            _ => quote!(#rules),
        }
    }

    fn output_borrows(&self) -> bool {
        struct Borrows(bool);

        impl VisitMut for Borrows {
            fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
                self.0 |= lifetime.ident != "static";
            }

            fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
                self.0 |= reference.lifetime.is_none();
                syn::visit_mut::visit_type_reference_mut(self, reference);
            }
        }

        let mut borrows = Borrows(false);
        borrows.visit_type_mut(&mut self.function.output.clone());
        borrows.0
    }
}

/// The pattern that matches the errors that `expr` builds. What it computes matches anything.
fn pattern_of(expr: &Expr) -> TokenStream {
    let is_capitalised = |path: &syn::Path| {
        path.segments
            .last()
            .is_some_and(|last| last.ident.to_string().starts_with(char::is_uppercase))
    };
    match expr {
        Expr::Group(group) => pattern_of(&group.expr),
        Expr::Lit(_) => quote!(#expr),
        Expr::Path(path) if is_capitalised(&path.path) => quote!(#expr),
        Expr::Call(call) if matches!(&*call.func, Expr::Path(path) if is_capitalised(&path.path)) =>
        {
            let (variant, fields) = (&call.func, call.args.iter().map(pattern_of));
            quote!(#variant(#(#fields),*))
        }
        Expr::Struct(literal) => {
            let path = &literal.path;
            let (members, fields): (Vec<_>, Vec<_>) = literal
                .fields
                .iter()
                .map(|field| (&field.member, pattern_of(&field.expr)))
                .unzip();
            quote!(#path { #(#members: #fields,)* .. })
        }
        _ => quote!(_),
    }
}

/// Whether `absent = expr` says which errors it means, and so does not match them all.
pub(crate) fn names_an_error(expr: &Expr) -> bool {
    pattern_of(expr).to_string() != "_"
}
