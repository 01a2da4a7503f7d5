//! Makes one node type of all the families, since each node type compiles the engine again.

/// Takes `module::Node,` for each family. Defines `Builtin`, its `Settings` and its `Timer`.
macro_rules! families {
    ($($module:ident::$node:ident,)*) => {
        use $crate::family::{self, Config, Family};
        pub use $crate::family::{Profile, Timer, UnknownName};
        use $crate::settings::{Common, SettingError, Table, Value};
        use $crate::{Boot, Bytes, Input, Node, Out, Rank, Shared};
        $(use $crate::families::$module::$node;)*

        impl Profile {
            /// Every profile of every built-in protocol.
            pub fn all() -> Vec<Self> {
                let mut all = Vec::new();
                $(all.extend($node::PROFILES.iter().map(family::Row::profile));)*
                family::in_listed_order(all)
            }

            /// Looks a profile up by name, in any letter case.
            pub fn find(protocol: &str, profile: &str) -> Result<Self, UnknownName> {
                family::find(&Self::all(), protocol, Some(profile))
            }

            /// The profile that a protocol has unless another is named.
            pub fn default_of(protocol: &str) -> Result<Self, UnknownName> {
                family::find(&Self::all(), protocol, None)
            }
        }

        /// The software that `wireup explain` knows. The first is the default.
        #[doc(hidden)]
        pub fn advisors() -> impl Iterator<Item = &'static dyn $crate::advisor::Advisor> {
            [$($node::ADVISOR,)*].into_iter().flatten()
        }

        /// The software that it knows besides, which takes its settings from the environment.
        #[doc(hidden)]
        pub fn stacks() -> impl Iterator<Item = &'static dyn $crate::advisor::Stack> + Clone {
            [$($node::STACK,)*].into_iter().flatten()
        }

        /// The configuration of a [`Builtin`] node.
        #[derive(Clone, Debug)]
        pub struct Settings {
            profile: Profile,
            common: Shared<Common>,
            $($module: Shared<<$node as Family>::Options>,)*
        }

        impl Settings {
            /// A profile with its defaults.
            pub fn new(profile: Profile) -> Self {
                Self { profile, common: Shared::default(), $($module: Shared::default(),)* }
            }

            /// The families' tables of settings.
            pub fn tables() -> impl Iterator<Item = Table> {
                [$($node::TABLE,)*].into_iter().flatten()
            }

            /// Which protocol and profile.
            pub fn profile(&self) -> Profile {
                self.profile
            }

            /// What they come to, in no family's own spelling.
            pub fn common(&self) -> &Common {
                &self.common
            }

            /// Changes the common settings. Call it after [`Self::set`], which may overwrite them.
            /// A family that has a parameter of its own for one of them keeps to that.
            pub fn change(&mut self, change: impl FnOnce(&mut Common)) {
                change(self.common.make_mut());
                $($node::follow(self.$module.make_mut(), &self.common);)*
            }

            /// The table of this name, if it has an effect on the profile.
            pub fn table(&self, name: &str) -> Option<Table> {
                [$(self.table_of::<$node>(name),)*].into_iter().flatten().next()
            }

            /// Takes an entry of a family's table, as in `set("mca", "btl_tcp_links", Value::Text("2"))`.
            pub fn set(&mut self, table: &str, key: &str, value: Value) -> Result<(), SettingError> {
                $(if self.table_of::<$node>(table).is_some() {
                    return $node::set(self.$module.make_mut(), self.common.make_mut(), key, value);
                })*
                Err(SettingError::new(format!("`{table}` has no effect on this protocol"), ""))
            }

            /// Less than a simulation takes for each pair of sender and receiver.
            #[doc(hidden)]
            pub fn least_bytes_per_pair(&self) -> u64 {
                $(if $node::PROFILES.iter().any(|row| row.is(self.profile)) {
                    return $node::LEAST_BYTES_PER_PAIR;
                })*
                unreachable!("{NO_FAMILY}")
            }

            /// A family's own settings, by their type.
            pub fn options<T: 'static>(&self) -> Option<&T> {
                let all: &[&dyn std::any::Any] = &[$(&*self.$module,)*];
                all.iter().find_map(|&options| options.downcast_ref())
            }

            fn table_of<F: Family>(&self, name: &str) -> Option<Table> {
                let is_own = F::PROFILES.iter().any(|row| row.is(self.profile));
                F::TABLE.filter(|table| table.name == name && (is_own || table.for_all_families))
            }

            /// None unless the profile is of this family.
            fn config_of<F: Family>(&self, options: &Shared<F::Options>) -> Option<F::Config> {
                let quirks = F::PROFILES.iter().find(|row| row.is(self.profile))?.quirks;
                let (options, common) = (options.clone(), self.common.clone());
                Some(Shared::new(Config { quirks, options, common }))
            }
        }

        /// A node of any built-in protocol.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct Builtin(AnyNode);

        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        enum AnyNode {
            $($node(Box<$node>),)*
        }

        const NO_FAMILY: &str = "every profile is from a family's table";

        impl Node for Builtin {
            type Config = Shared<Settings>;
            type Timer = Timer;

            fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return Self(AnyNode::$node($node::start(&config, boot, out).into()));
                })*
                unreachable!("{NO_FAMILY}")
            }

            #[inline]
            fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
                match &mut self.0 {
                    $(AnyNode::$node(node) => node.handle(input, out),)*
                }
            }

            fn state(&self) -> Option<String> {
                match &self.0 {
                    $(AnyNode::$node(node) => Some(format!("{node:#?}")),)*
                }
            }

            fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return $node::marks(&config);
                })*
                unreachable!("{NO_FAMILY}")
            }

            fn links_per_rail(settings: &Shared<Settings>) -> Option<u32> {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return $node::links_per_rail(&config);
                })*
                unreachable!("{NO_FAMILY}")
            }

            fn keeps_peers_apart(settings: &Shared<Settings>) -> bool {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return $node::keeps_peers_apart(&config);
                })*
                unreachable!("{NO_FAMILY}")
            }

            fn peer_of(&self, timer: &Timer) -> Option<Rank> {
                match &self.0 {
                    $(AnyNode::$node(node) => node.peer_of(timer),)*
                }
            }

            fn names(settings: &Shared<Settings>, host: &$crate::host::Host) -> Vec<String> {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return $node::names(&config, host);
                })*
                unreachable!("{NO_FAMILY}")
            }

            fn foreign_hello(settings: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
                $(if let Some(config) = settings.config_of::<$node>(&settings.$module) {
                    return $node::foreign_hello(&config, from, target);
                })*
                unreachable!("{NO_FAMILY}")
            }
        }
    };
}

pub(super) use families;
