use std::collections::{BTreeMap, HashMap};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde::Serialize;

use super::{Path, Secret, escape};

fn text<K: Serialize + ?Sized>(key: &K) -> String {
    super::text(key).unwrap()
}

/// Any shape of key. Untagged, so that nothing but the encoding tells the kinds apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
enum Any {
    Unit,
    Bool(bool),
    Number(i8),
    Text(String),
    Option(Option<Box<Any>>),
    List(Vec<Any>),
    /// Never empty, since an empty map is written as an empty list is.
    Map(BTreeMap<Any, Any>),
    Variant(Result<Box<Any>, Box<Any>>),
}

/// Mostly characters that mean something in a key's text, or in Redis.
fn awkward() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => r"[a1,:()=?~!+'%#^ *{}\n-]{0,3}",
        1 => "true|%2C|Ok|-1",
        1 => r"\PC{0,3}",
    ]
}

fn any_key() -> impl Strategy<Value = Any> {
    let leaf = prop_oneof![
        Just(Any::Unit),
        Just(Any::Option(None)),
        any::<bool>().prop_map(Any::Bool),
        (-2_i8..12).prop_map(Any::Number),
        awkward().prop_map(Any::Text),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        prop_oneof![
            boxed().prop_map(|key| Any::Option(Some(key))),
            vec(inner.clone(), 0..3).prop_map(Any::List),
            btree_map(inner.clone(), inner.clone(), 1..3).prop_map(Any::Map),
            prop::result::maybe_ok(boxed(), boxed()).prop_map(Any::Variant),
        ]
    })
}

proptest! {
    #[test]
    fn different_keys_have_different_texts(keys in vec(any_key(), 100)) {
        let mut seen = HashMap::new();
        for key in &keys {
            prop_assert_eq!(*seen.entry(text(key)).or_insert(key), key);
        }
    }

    #[test]
    fn a_string_cannot_pose_as_another_key(key in any_key()) {
        let posing = Any::Text(text(&key));
        prop_assert!(posing == key || text(&posing) != text(&key));
    }

    #[test]
    fn a_text_is_short_and_means_nothing_to_redis(keys in vec(any_key(), 0..40)) {
        let text = text(&keys);
        prop_assert!(text.len() <= 200);
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !br#":*[]{}\""#.contains(&byte);
        prop_assert!(text.bytes().all(is_plain));
    }

    #[test]
    fn long_keys_differ_by_their_hash(start in ".{200,300}", left in awkward(), right in awkward()) {
        prop_assert_eq!(text(&(&start, &left)) == text(&(&start, &right)), left == right);
    }

    #[test]
    fn the_width_of_an_integer_and_the_form_of_a_list_do_not_matter(number: u8, word in awkward()) {
        let owned = text(&(i128::from(number), vec![word.clone()]));
        prop_assert_eq!(text(&(&number, [word.as_str()])), owned);
    }

    #[test]
    fn the_order_of_a_map_does_not_matter(pairs in btree_map(awkward(), any::<u8>(), 0..8)) {
        prop_assert_eq!(text(&pairs.iter().collect::<HashMap<_, _>>()), text(&pairs));
    }

    #[test]
    fn a_path_gives_its_cache_back(name in awkward(), key in any_key()) {
        let name = escape(&name).to_string();
        let path = Path::new(&name, &key).unwrap();
        prop_assert_eq!(path.cache(), name);
    }

    #[test]
    fn a_secret_tells_tokens_apart_and_shows_neither(left in "[g-z]{8}", right in "[g-z]{8}") {
        let secret = Secret::new(&left);
        prop_assert_eq!(text(&secret) == text(&Secret::new(right.as_str())), left == right);
        let shown = format!("{} {secret:?}", text(&secret));
        prop_assert!(!shown.contains(&left));
    }
}

#[test]
fn the_stored_format_is_fixed() {
    #[derive(Serialize)]
    enum Kind {
        Plain,
        Sized { width: u8, height: f32 },
    }

    assert_eq!(text(&88_001), "88001");
    assert_eq!(
        text(&("EURUSD", "a b:c", "42", "", true)),
        "(EURUSD,a%20b%3Ac,'42','',true)"
    );
    assert_eq!(text(&((), None::<u8>, Some(-3))), "(!,~,?-3)");
    let sized = Kind::Sized {
        width: 1,
        height: 1.5,
    };
    assert_eq!(
        text(&[Kind::Plain, sized]),
        "(+Plain,+Sized(height=^1.5,width=1))"
    );
    assert_eq!(
        text(&Secret::new("abc")),
        "sha256-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
}
