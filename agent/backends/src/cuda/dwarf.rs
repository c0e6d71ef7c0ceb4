//! Reads the shapes of kernels' parameters out of a cubin's debug information.

use std::collections::HashMap;

use gimli::{AttributeValue, DwTag, EndianSlice, LittleEndian, Operation, UnitOffset};
use kernq_jobs::device::Backend;
use kernq_jobs::dtype::{DType, Member};
use object::{Object, ObjectSection};

use super::cubin::Elf;
use super::probes::SHAPE_PROBE;
use crate::compiler::shape::{Shape, number};
use crate::compiler::signature::builtin_type;

/// Beyond these, a type is known only in part.
const MOST_MEMBERS: usize = 4096;
const MOST_DEPTH: usize = 64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The entries of a cubin's one unit, by their offsets.
pub struct Types(HashMap<UnitOffset, DebugEntry>);

struct DebugEntry {
    tag: DwTag,
    name: String,
    of_type: Option<UnitOffset>,
    bytes: Option<usize>,
    is_real: bool,
    /// A member's place. A static member has none, and a bit field's is of no use.
    offset: Option<usize>,
    is_bit_field: bool,
    /// One side of an array.
    count: Option<usize>,
    children: Vec<UnitOffset>,
}

impl Types {
    pub fn read(cubin: &[u8]) -> Option<Self> {
        let elf = Elf::parse(cubin).ok()?;
        let section = |name| elf.section_by_name(name).and_then(|it| it.data().ok()).unwrap_or(&[]);
        let strings = gimli::DebugStr::new(section(".debug_str"), LittleEndian);
        let unit =
            gimli::DebugInfo::new(section(".debug_info"), LittleEndian).units().next().ok()??;
        let forms = unit
            .abbreviations(&gimli::DebugAbbrev::new(section(".debug_abbrev"), LittleEndian))
            .ok()?;
        let (mut cursor, mut parents) = (unit.entries(&forms), Vec::new());
        let mut entries = HashMap::<_, DebugEntry>::new();
        while let Some(entry) = cursor.next_dfs().ok()? {
            parents.truncate(entry.depth().try_into().ok()?);
            if let Some(parent) = parents.last().and_then(|parent| entries.get_mut(parent)) {
                parent.children.push(entry.offset());
            }
            parents.push(entry.offset());
            entries.insert(entry.offset(), DebugEntry::new(entry, &strings, unit.encoding()));
        }
        Some(Self(entries))
    }

    /// For each parameter of a probe's kernel, the shape of its value or of what it points to.
    pub fn shapes(&self, probe: usize) -> Option<Vec<Option<Shape>>> {
        let name = format!("{SHAPE_PROBE}{probe}");
        let variable = self.0.values().find(|entry| entry.name == name)?;
        let member = |of, name| self.type_of(self.children(of).find(|it| it.name == name)?);
        let record = |entry| self.behind(entry, gimli::DW_TAG_structure_type);
        let lists =
            std::iter::successors(record(variable), |list| record(member(list, "kernq_rest")?));
        let boxes = lists.map_while(|list| member(list, "kernq_first"));
        let shape = |boxed| {
            self.shape(member(self.behind(boxed, gimli::DW_TAG_union_type)?, "kernq_value")?, 0)
        };
        Some(boxes.map(shape).collect())
    }

    fn type_of(&self, entry: &DebugEntry) -> Option<&DebugEntry> {
        self.0.get(&entry.of_type?)
    }

    fn children<'a>(&'a self, entry: &'a DebugEntry) -> impl Iterator<Item = &'a DebugEntry> {
        entry.children.iter().filter_map(|child| self.0.get(child))
    }

    /// Goes through typedefs, qualifiers and pointers to a type with this tag.
    fn behind<'a>(&'a self, entry: &'a DebugEntry, tag: DwTag) -> Option<&'a DebugEntry> {
        let chain = std::iter::successors(Some(entry), |entry| self.type_of(entry));
        chain.take(MOST_DEPTH).find(|entry| entry.tag == tag)
    }

    fn shape(&self, entry: &DebugEntry, depth: usize) -> Option<Shape> {
        let depth = Some(depth + 1).filter(|depth| *depth < MOST_DEPTH)?;
        match entry.tag {
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
                number(entry.bytes?, entry.is_real).map(scalar)
            }
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => Some(scalar(DType::U64)),
            gimli::DW_TAG_union_type => {
                Some(Shape { bytes: entry.bytes?, is_partial: true, ..Shape::default() })
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => self.record(entry, depth),
            gimli::DW_TAG_array_type => {
                let element = self.shape(self.type_of(entry)?, depth)?;
                let mut sides = self.children(entry).map(|side| side.count);
                let count = sides.try_fold(1_usize, |count, side| count.checked_mul(side?))?;
                let bytes = count.checked_mul(element.bytes)?;
                let mut array =
                    Shape { bytes, is_partial: count > MOST_MEMBERS, ..Shape::default() };
                (0..count.min(MOST_MEMBERS))
                    .for_each(|at| place(&element, at * element.bytes, &mut array));
                Some(array)
            }
            _ => self.shape(self.type_of(entry)?, depth),
        }
    }

    fn record(&self, entry: &DebugEntry, depth: usize) -> Option<Shape> {
        if let Some((dtype, 1)) = builtin_type(&entry.name, Backend::Cuda) {
            return Some(scalar(dtype));
        }
        let mut record =
            Shape { bytes: entry.bytes.filter(|bytes| *bytes > 0)?, ..Shape::default() };
        for (member, offset) in self.children(entry).filter_map(|it| Some((it, it.offset?))) {
            match self.type_of(member).and_then(|inner| self.shape(inner, depth)) {
                Some(inner) if !member.is_bit_field => place(&inner, offset, &mut record),
                _ => record.is_partial = true,
            }
        }
        record.members.sort_by_key(|member| member.offset);
        // Libraries keep the bits of a half, or of a bfloat16, in a class of one integer.
        let is_bits =
            |member: &DebugEntry| self.behind(member, gimli::DW_TAG_structure_type).is_none();
        record.may_wrap_halves |= record.bytes == 2
            && self.children(entry).any(is_bits)
            && !entry.name.to_lowercase().contains("bf");
        Some(record)
    }
}

fn scalar(dtype: DType) -> Shape {
    Shape { bytes: dtype.size(), members: vec![Member { offset: 0, dtype }], ..Shape::default() }
}

fn place(inner: &Shape, offset: usize, outer: &mut Shape) {
    let room = MOST_MEMBERS.saturating_sub(outer.members.len());
    let moved =
        |member: &Member| Member { offset: offset.saturating_add(member.offset), ..*member };
    outer.members.extend(inner.members.iter().take(room).map(moved));
    outer.is_partial |= inner.is_partial || inner.members.len() > room;
    outer.may_wrap_halves |= inner.may_wrap_halves;
}

impl DebugEntry {
    fn new<'a>(
        entry: &gimli::DebuggingInformationEntry<Bytes<'a>>,
        strings: &gimli::DebugStr<Bytes<'a>>,
        encoding: gimli::Encoding,
    ) -> Self {
        let number = |name| usize::try_from(entry.attr(name)?.udata_value()?).ok();
        let computed_offset = || {
            let location = entry.attr(gimli::DW_AT_data_member_location)?.exprloc_value()?;
            match location.operations(encoding).next().ok()?? {
                Operation::PlusConstant { value } => value.try_into().ok(),
                _ => None,
            }
        };
        let name = entry.attr(gimli::DW_AT_name).and_then(|name| name.string_value(strings));
        Self {
            tag: entry.tag(),
            name: name.map(|name| String::from_utf8_lossy(name.slice()).into()).unwrap_or_default(),
            of_type: match entry.attr_value(gimli::DW_AT_type) {
                Some(AttributeValue::UnitRef(offset)) => Some(offset),
                // The unit starts its section.
                Some(AttributeValue::DebugInfoRef(offset)) => Some(UnitOffset(offset.0)),
                _ => None,
            },
            bytes: number(gimli::DW_AT_byte_size),
            is_real: matches!(
                entry.attr_value(gimli::DW_AT_encoding),
                Some(AttributeValue::Encoding(gimli::DW_ATE_float))
            ),
            offset: number(gimli::DW_AT_data_member_location).or_else(computed_offset),
            is_bit_field: entry.has_attr(gimli::DW_AT_bit_size),
            count: number(gimli::DW_AT_count)
                .or_else(|| number(gimli::DW_AT_upper_bound)?.checked_add(1)),
            children: Vec::new(),
        }
    }
}
