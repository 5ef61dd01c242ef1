//! pprof's `profile.proto`, with the symbols in it so that pprof needs no binaries.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::stacks::{self, Stacks, function_name};
use super::{View, reader};
use crate::text::printable;

/// Declares a message's fields, each with its type and number in `profile.proto`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = $tag:tt, $($kind:ident)+;)* })*) => {$(
        #[derive(Message)]
        struct $name {
            $(#[prost($($kind,)+ tag = $tag)] $field: $type,)*
        }
    )*};
}

// Text is an index into the table of strings. Ids count from 1.
messages! {
    Profile {
        sample_type: Vec<ValueType> = 1, message repeated;
        sample: Vec<Sample> = 2, message repeated;
        mapping: Vec<Mapping> = 3, message repeated;
        location: Vec<Location> = 4, message repeated;
        function: Vec<Function> = 5, message repeated;
        string_table: Vec<String> = 6, string repeated;
        time_nanos: i64 = 9, int64;
        period_type: Option<ValueType> = 11, message optional;
        period: i64 = 12, int64;
        comment: Vec<i64> = 13, int64 repeated;
        default_sample_type: i64 = 14, int64;
    }
    ValueType {
        kind: i64 = 1, int64;
        unit: i64 = 2, int64;
    }
    Sample {
        location_id: Vec<u64> = 1, uint64 repeated;
        value: Vec<i64> = 2, int64 repeated;
    }
    Mapping {
        id: u64 = 1, uint64;
        memory_limit: u64 = 3, uint64;
        filename: i64 = 5, int64;
        build_id: i64 = 6, int64;
        has_functions: bool = 7, bool;
    }
    Location {
        id: u64 = 1, uint64;
        mapping_id: u64 = 2, uint64;
        address: u64 = 3, uint64;
        line: Vec<Line> = 4, message repeated;
    }
    Line {
        function_id: u64 = 1, uint64;
        line: i64 = 2, int64;
    }
    Function {
        id: u64 = 1, uint64;
        name: i64 = 2, int64;
        filename: i64 = 4, int64;
    }
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<[i64; 2], u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(printable(text)).or_insert_with_key(|text| {
            table.push(text.clone());
            table.len() as i64 - 1
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    /// The id of a module's mapping, which starts at zero so that addresses are offsets.
    fn mapping(&mut self, module: &reader::Module, offset: u64) -> u64 {
        let filename = self.string(&module.path);
        let build_id = self.string(module.build_id.as_deref().unwrap_or_default());
        let mappings = &mut self.profile.mapping;
        let known = mappings.iter().position(|m| (m.filename, m.build_id) == (filename, build_id));
        let index = known.unwrap_or_else(|| {
            let id = mappings.len() as u64 + 1;
            mappings.push(Mapping { id, memory_limit: 0, filename, build_id, has_functions: true });
            mappings.len() - 1
        });
        let mapping = &mut mappings[index];
        mapping.memory_limit = mapping.memory_limit.max(offset.saturating_add(1));
        mapping.id
    }

    fn add_location(&mut self, location: &stacks::Location) {
        let mut line = Vec::new();
        for place in &location.places {
            let name = self.string(&function_name(place));
            let filename = self.string(place.file.as_deref().unwrap_or_default());
            let functions = &mut self.profile.function;
            let function_id = *self.functions.entry([name, filename]).or_insert_with(|| {
                functions.push(Function { id: functions.len() as u64 + 1, name, filename });
                functions.len() as u64
            });
            line.push(Line { function_id, line: place.line.unwrap_or(0).into() });
        }
        let (id, address) = (self.profile.location.len() as u64 + 1, location.offset);
        let mapping_id = location.module.as_ref().map_or(0, |m| self.mapping(m, address));
        self.profile.location.push(Location { id, mapping_id, address, line });
    }
}

fn clamped(number: impl Into<i128>) -> i64 {
    number.into().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// pprof has no type for the peak, so in that view it takes the place of what is in use.
pub fn encode(
    stacks: &Stacks,
    view: View,
    source: &reader::Profile,
    title: &str,
) -> io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.string("");
    // pprof takes the first mapping for the program.
    let program = source.modules.values().find(|module| module.path == source.program);
    program.inspect(|program| _ = builder.mapping(program, 0));
    stacks.locations.iter().for_each(|location| builder.add_location(location));
    let (in_use, default) = match view {
        View::Allocated => (View::Live, "alloc_space"),
        view => (view, "inuse_space"),
    };
    let samples = stacks.iter().map(|(stack, amount)| {
        let values = [View::Allocated, in_use].map(amount).map(|a| [a.blocks(), a.bytes]);
        Sample {
            location_id: stack.iter().map(|&index| index as u64 + 1).collect(),
            value: values.into_iter().flatten().map(clamped).collect(),
        }
    });
    let types = [
        ("alloc_objects", "count"),
        ("alloc_space", "bytes"),
        ("inuse_objects", "count"),
        ("inuse_space", "bytes"),
    ];
    let profile = Profile {
        sample_type: types.map(|(kind, unit)| builder.value_type(kind, unit)).into(),
        sample: samples.filter(|sample| sample.value != [0; 4]).collect(),
        time_nanos: clamped(source.time),
        period_type: Some(builder.value_type("space", "bytes")),
        period: clamped(source.interval),
        comment: vec![builder.string(title)],
        default_sample_type: builder.string(default),
        ..builder.profile
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()
}
