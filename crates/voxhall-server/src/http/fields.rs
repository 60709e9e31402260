//! Reads a body that is made of flattened groups of fields, in one pass.
//!
//! serde's own `flatten` first copies the body into a tree of many times its size, and its errors name no field.

use serde::de::{DeserializeOwned, Error, MapAccess};

/// An `Option` is one field. A struct that [`fields`] declares is a group of them.
pub(crate) trait Field {
    /// Takes the value if `key` is `name`, or for a group, the name of one of its fields.
    fn read<'a, A: MapAccess<'a>>(&mut self, name: &str, key: &str, map: &mut A) -> Result<bool, A::Error>;
}

impl<T: DeserializeOwned> Field for Option<T> {
    fn read<'a, A: MapAccess<'a>>(&mut self, name: &str, key: &str, map: &mut A) -> Result<bool, A::Error> {
        if key == name && std::mem::replace(self, map.next_value()?).is_some() {
            return Err(A::Error::custom(format_args!("duplicate field `{name}`")));
        }
        Ok(key == name)
    }
}

/// Declares a group. A key goes to the first member that takes it, and those after `..` are not read.
macro_rules! fields {
    ($(#[$about:meta])* $visibility:vis struct $group:ident {
        $($(#[$attribute:meta])* $access:vis $name:ident: $type:ty,)*
        $(.. $(#[$note:meta])* $unread:ident: $unread_type:ty,)?
    }) => {
        #[derive(Default, utoipa::ToSchema)]
        $(#[$about])*
        $visibility struct $group {
            $($(#[$attribute])* $access $name: $type,)*
            $($(#[$note])* #[serde(skip)] pub $unread: $unread_type,)?
        }

        impl $crate::http::Field for $group {
            fn read<'de, A: serde::de::MapAccess<'de>>(&mut self, _: &str, key: &str, map: &mut A) -> Result<bool, A::Error> {
                use $crate::http::Field;
                Ok(false $(|| Field::read(&mut self.$name, stringify!($name).trim_start_matches("r#"), key, map)?)*)
            }
        }
    };
}
pub(crate) use fields;
