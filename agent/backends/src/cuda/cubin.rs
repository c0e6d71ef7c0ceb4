//! Reads kernels, their parameter types and a program's variables out of a cubin's symbols.

use std::collections::HashMap;

use kernq_jobs::device::Backend;
use kernq_jobs::task::ErrorKind;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

use super::probes::{KERNEL_PROBE, SIGNATURE, TYPE_PROBE};
use crate::compiler::Kernel;
use crate::compiler::shape::Shape;
use crate::compiler::signature::{Kind, Param, builtin_type};
use crate::error::{Error, Result};

/// The bit of `st_other` that tells a kernel from a device function.
const ENTRY: u8 = 0x10;

/// How the names of variables begin that the compiler, its libraries and the probes add. They are
/// constants, and there can be a thousand of them.
const FOREIGN: [&str; 9] = [
    "$",
    "__cuda",
    "__nv",
    "__unnamed",
    "kernq_",
    "cuda::",
    "cub::",
    "thrust::",
    "cooperative_groups::",
];

pub type Elf<'a> = ElfFile64<'a, Endianness>;

pub struct Cubin {
    kernels: Vec<Symbol>,
    pub variables: Vec<Symbol>,
    /// The symbol that each probe points to.
    probes: HashMap<String, String>,
    pub prints: bool,
}

pub struct Symbol {
    /// As in the source.
    pub name: String,
    pub symbol: String,
}

pub fn is_cubin(code: &[u8]) -> bool {
    code.starts_with(&object::elf::ELFMAG)
}

impl Cubin {
    pub fn read(code: &[u8]) -> Result<Self> {
        let elf = Elf::parse(code)
            .map_err(|error| Error::task(ErrorKind::Build, format!("this is no cubin: {error}")))?;
        let named = |symbol: ElfSymbol64<Endianness>| {
            let symbol = symbol.name().unwrap_or_default();
            Symbol { name: source_name(symbol), symbol: symbol.into() }
        };
        let is_kernel = |symbol: &ElfSymbol64<Endianness>| {
            symbol.kind() == SymbolKind::Text && symbol.elf_symbol().st_other & ENTRY != 0
        };
        let is_variable = |symbol: &ElfSymbol64<Endianness>| {
            let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
            let section = section.and_then(|section| section.name().ok()).unwrap_or_default();
            symbol.size() > 0 && (section.starts_with(".nv.global") || section == ".nv.constant3")
        };
        let is_own = |symbol: &Symbol| !FOREIGN.iter().any(|start| symbol.name.starts_with(start));
        Ok(Self {
            kernels: elf.symbols().filter(is_kernel).map(named).filter(is_own).collect(),
            variables: elf.symbols().filter(is_variable).map(named).filter(is_own).collect(),
            probes: probes(&elf).unwrap_or_default(),
            prints: elf
                .symbols()
                .any(|symbol| matches!(symbol.name(), Ok("vprintf" | "__assertfail"))),
        })
    }

    pub fn kernel_names(&self) -> Vec<String> {
        self.kernels.iter().map(|kernel| kernel.name.clone()).collect()
    }

    /// The kernel that a job calls `name`: by its probe if it has one, else by its symbol's name.
    pub fn kernel(&self, probe: usize, name: &str) -> Option<Kernel> {
        let probed = |prefix| self.probes.get(&format!("{prefix}{probe}"));
        let symbol = match probed(KERNEL_PROBE) {
            Some(symbol) => &self.kernels.iter().find(|kernel| kernel.symbol == *symbol)?.symbol,
            None => &self.only_kernel_called(name)?.symbol,
        };
        let params = demangle(probed(TYPE_PROBE).unwrap_or(symbol), false)
            .map(|signature| param_types(&signature).into_iter().map(param).collect());
        Some(Kernel { name: name.into(), symbol: symbol.clone(), params, ..Kernel::default() })
    }

    /// Whether the compiler took the name in this probe for a kernel's.
    pub fn has_probe(&self, probe: usize) -> bool {
        self.probes.contains_key(&format!("{KERNEL_PROBE}{probe}"))
    }

    fn only_kernel_called(&self, name: &str) -> Option<&Symbol> {
        let squeeze = |name: &str| name.replace(' ', "");
        let (plain, scoped) = (squeeze(name), format!("::{}", squeeze(name)));
        let mut found = self.kernels.iter().filter(|kernel| {
            let own = squeeze(&kernel.name);
            kernel.symbol == name || own == plain || own.ends_with(&scoped)
        });
        found.next().filter(|_| found.next().is_none())
    }
}

fn probes(elf: &Elf) -> Option<HashMap<String, String>> {
    let section = elf.section_by_name(".nv.global.init")?;
    let probe = |(offset, relocation): (u64, object::Relocation)| {
        let RelocationTarget::Symbol(target) = relocation.target() else { return None };
        let variable = elf.symbols().find(|symbol| {
            symbol.section_index() == Some(section.index())
                && symbol.address() == offset
                && symbol.size() > 0
        })?;
        Some((variable.name().ok()?.into(), elf.symbol_by_index(target).ok()?.name().ok()?.into()))
    };
    Some(section.relocations().filter_map(probe).collect())
}

fn demangle(symbol: &str, name_only: bool) -> Option<String> {
    let mut options = cpp_demangle::DemangleOptions::new().hide_expression_literal_types();
    if name_only {
        options = options.no_params().no_return_type();
    }
    // Without the prefix, a plain name such as `f` would be read as the code of a type.
    let symbol = Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?;
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}

pub fn source_name(symbol: &str) -> String {
    let name = demangle(symbol, true).unwrap_or_else(|| symbol.into());
    // The compiler puts what has internal linkage in a namespace of its own making.
    match name.split_once("::") {
        Some((scope, rest)) if scope.starts_with("_INTERNAL") => rest.into(),
        _ => name,
    }
}

/// The types in `f(int, float*)`, or in a probe's `kernq_signature<void (*)(int, float*)>()`.
fn param_types(signature: &str) -> Vec<&str> {
    let signature = signature
        .strip_suffix(">()")
        .filter(|_| signature.contains(SIGNATURE))
        .unwrap_or(signature);
    let (mut types, mut depth, mut end) = (Vec::new(), 0, signature.len().saturating_sub(1));
    for (at, c) in signature.char_indices().rev() {
        match c {
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            _ => {}
        }
        if depth == 0 || (depth == 1 && c == ',') {
            types.extend(signature.get(at + 1..end).map(str::trim).filter(|name| !name.is_empty()));
            end = at;
        }
        if depth == 0 {
            break;
        }
    }
    types.reverse();
    types
}

fn param(c_type: &str) -> Param {
    let pointee = c_type.strip_suffix('*');
    let words = || pointee.unwrap_or(c_type).split(' ');
    let bare: Vec<_> = words().filter(|word| !matches!(*word, "const" | "volatile")).collect();
    let builtin = builtin_type(&bare.join(" "), Backend::Cuda);
    let shape = builtin.map(|builtin| Shape::builtin(builtin, Backend::Cuda));
    let kind = if pointee.is_some() || c_type.contains("(*)") {
        Kind::Pointer(shape)
    } else {
        Kind::Value(shape)
    };
    // A struct may have `mutable` fields.
    let read_only = builtin.is_some() && words().any(|word| word == "const");
    Param { declaration: c_type.into(), kind, bytes: None, read_only }
}

#[cfg(test)]
mod tests {
    use kernq_jobs::dtype::DType;

    use super::*;

    fn types(symbol: &str) -> Vec<String> {
        param_types(&demangle(symbol, false).unwrap()).into_iter().map(String::from).collect()
    }

    #[test]
    fn mangled_names_give_parameter_types() {
        assert_eq!(
            types("_Z15kernq_signatureIPFvfPKfPfiEEvv"),
            ["float", "float const*", "float*", "int"]
        );
        assert_eq!(types("_ZN2ns4deepEP6float41P6__halfb"), ["float4*", "P", "__half", "bool"]);
        assert_eq!(types("_Z3redIfLj256EEvPT_m"), ["float*", "unsigned long"]);
        assert_eq!(types("_Z1f4PairIifEi"), ["Pair<int, float>", "int"]);
        assert_eq!(types("_Z15kernq_signatureIPFvvEEvv"), [""; 0]);
        assert_eq!(types("_Z1fIiEvv"), [""; 0]);
    }

    #[test]
    fn symbols_are_named_as_in_the_source() {
        assert_eq!(source_name("f"), "f");
        assert_eq!(source_name("_Z3redIfLj256EEvPT_m"), "red<float, 256>");
        assert_eq!(source_name("_ZN2ns5innerE"), "ns::inner");
        assert_eq!(source_name("_ZN32_INTERNAL_00000000_4_k_cu_seeded4tapsE"), "taps");
    }

    #[test]
    fn only_a_const_pointer_is_read_only() {
        assert_eq!(
            param("float4 const*").kind,
            Kind::Pointer(Some(Shape::builtin((DType::F32, 4), Backend::Cuda)))
        );
        assert!(param("float4 const*").read_only);
        assert!(!param("float*").read_only);
        assert!(!param("float const**").read_only);
    }
}
