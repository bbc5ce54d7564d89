//! Most events of a stream differ from the one before in a few values alone, and so need no parsing.

use super::json::{Cursor, Json};

/// An event with up to `N` of its values cut out.
#[derive(Clone)]
pub struct Mould<const N: usize> {
    /// All of the event but the values.
    fixed: Vec<u8>,
    /// In the event's order: where in `fixed` each was, and which of the `N` it is.
    holes: [Option<(usize, usize)>; N],
}

impl<const N: usize> Mould<N> {
    /// Each of `values` is null, or a value within `event`.
    pub fn of(event: &[u8], values: [Json; N]) -> Self {
        let start = |value: &Json| value.bytes().as_ptr().addr() - event.as_ptr().addr();
        let mut cuts: Vec<_> = values.iter().enumerate().filter(|(_, value)| !value.is_null()).collect();
        cuts.sort_unstable_by_key(|(_, value)| start(value));
        let mut mould = Self { fixed: Vec::with_capacity(event.len()), holes: [None; N] };
        let mut at = 0;
        for (hole, (place, value)) in mould.holes.iter_mut().zip(cuts) {
            mould.fixed.extend_from_slice(&event[at..start(value)]);
            *hole = Some((mould.fixed.len(), place));
            at = start(value) + value.bytes().len();
        }
        mould.fixed.extend_from_slice(&event[at..]);
        mould
    }

    /// The values of an event that is the same in all else, and so is valid JSON too.
    pub fn fit<'a>(&self, mut event: &'a [u8]) -> Option<[Json<'a>; N]> {
        let (mut values, mut at) = ([Json::default(); N], 0);
        for &(hole, place) in self.holes.iter().flatten() {
            (values[place], event) = Cursor::leading_value(event.strip_prefix(&self.fixed[at..hole])?)?;
            at = hole;
        }
        (event == &self.fixed[at..]).then_some(values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    const EVENT: &str = r#"{"id":"x","n":12,"text":"a\"é","end":null}"#;

    proptest! {
        #![proptest_config(seeded(2048))]

        #[test]
        fn what_fits_is_what_a_parser_would_read(
            at in 0..EVENT.len(),
            cut in 0..4_usize,
            put in prop::collection::vec(prop::sample::select(&b"\"\\,:{}1an \n\xc3"[..]), 0..4),
        ) {
            let names = ["text", "absent", "n"];
            let mould = Mould::of(EVENT.as_bytes(), Json::checked(EVENT.as_bytes()).pick(names));
            let event = [&EVENT.as_bytes()[..at], &put, &EVENT.as_bytes()[EVENT.len().min(at + cut)..]].concat();
            let fitted = mould.fit(&event);
            prop_assert!(fitted.is_some() || event != EVENT.as_bytes());
            if let Some(values) = fitted {
                prop_assert_eq!(Json::parse(&event).map(|json| json.pick(names)), Ok(values));
            }
        }
    }
}
