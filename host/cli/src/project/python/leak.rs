//! Mends a leak in the runtime that componentize-py 0.25.1 links into every component.
//!
//! To pass `bytes` to the host, the runtime's `wit_dylib_pop_list` makes a copy that nothing frees,
//! so a processor would grow by all that it emits. The runtime also exports a function that frees
//! memory when the current call to the host ends. This puts a wrapper that joins the two in the
//! place of the first export, and changes no existing code.

use anyhow::{Context, Result, ensure};
use wasm_encoder::{BlockType, ComponentSectionId, Encode, Function, MemArg, SectionId, ValType};
use wasmparser::{
    BinaryReader, ExportSectionReader, FunctionSectionReader, ImportSectionReader, TypeRef,
};

/// Only this version may be mended: one without the leak would free the copy twice.
pub(super) const LEAKING: &str = "componentize-py==0.25.1";

/// `(call, type, *mut bytes) -> length`. It leaves `bytes` null for a list that it does not copy.
const POP_LIST: &str = "wit_dylib_pop_list";
/// `(call, bytes, length, alignment, when the call ends)`
const FREE: &str = "wit_dylib_dealloc_bytes";

pub(super) fn mend(component: &[u8]) -> Result<Vec<u8>> {
    let mut component = Binary::read(component)?;
    let mut runtimes = 0;
    for (id, contents) in &mut component.sections {
        if *id == ComponentSectionId::CoreModule as u8 {
            let mut module = Binary::read(contents)?;
            if let Some(pop_list) = module.export(POP_LIST)? {
                wrap_pop_list(&mut module, pop_list)?;
                *contents = module.write();
                runtimes += 1;
            }
        }
    }
    ensure!(runtimes == 1, "{runtimes} of its modules export {POP_LIST}, not one");
    Ok(component.write())
}

fn wrap_pop_list(runtime: &mut Binary, pop_list: u32) -> Result<()> {
    let free = runtime.export(FREE)?.with_context(|| format!("it does not export {FREE}"))?;
    let mut imported = 0;
    for import in ImportSectionReader::new(runtime.section(SectionId::Import))?.into_imports() {
        imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
    }
    let signatures = FunctionSectionReader::new(runtime.section(SectionId::Function))?;
    let wrapper = imported + signatures.count();
    let signature = (pop_list.checked_sub(imported))
        .and_then(|own| signatures.into_iter().nth(own as usize))
        .with_context(|| format!("it does not define {POP_LIST}"))??;

    let (mut old, mut exports) = (runtime.section(SectionId::Export), Vec::new());
    old.read_var_u32()?.encode(&mut exports);
    while !old.eof() {
        let (name, kind, index) = (old.read_string()?, old.read_u8()?, old.read_var_u32()?);
        name.encode(&mut exports);
        exports.push(kind);
        (if name == POP_LIST { wrapper } else { index }).encode(&mut exports);
    }
    runtime.replace(SectionId::Export, exports)?;
    runtime.append(SectionId::Function, &signature)?;
    runtime.append(SectionId::Code, &pop_list_and_free(pop_list, free))
}

fn pop_list_and_free(pop_list: u32, free: u32) -> Function {
    let [call, kind, place, length] = [0, 1, 2, 3];
    let word = MemArg { offset: 0, align: 2, memory_index: 0 };
    let mut function = Function::new([(1, ValType::I32)]);
    let mut code = function.instructions();
    code.local_get(call).local_get(kind).local_get(place).call(pop_list).local_set(length);
    code.local_get(place).i32_load(word).if_(BlockType::Empty);
    code.local_get(call).local_get(place).i32_load(word).local_get(length);
    code.i32_const(1).i32_const(1).call(free).end();
    code.local_get(length).end();
    function
}

/// A module or a component, which are laid out alike.
struct Binary {
    header: Vec<u8>,
    sections: Vec<(u8, Vec<u8>)>,
}

impl Binary {
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut reader = BinaryReader::new(bytes, 0);
        let (header, mut sections) = (reader.read_bytes(8)?.to_vec(), Vec::new());
        while !reader.eof() {
            let (id, size) = (reader.read_u8()?, reader.read_var_u32()?);
            sections.push((id, reader.read_bytes(size as usize)?.to_vec()));
        }
        Ok(Self { header, sections })
    }

    fn write(self) -> Vec<u8> {
        let mut bytes = self.header;
        for (id, contents) in self.sections {
            bytes.push(id);
            contents.as_slice().encode(&mut bytes);
        }
        bytes
    }

    /// A section that is left out reads as an empty list.
    fn section(&self, id: SectionId) -> BinaryReader<'_> {
        let found = self.sections.iter().find(|section| section.0 == id as u8);
        BinaryReader::new(found.map_or(&[0], |section| &section.1), 0)
    }

    fn export(&self, name: &str) -> Result<Option<u32>> {
        let exports = ExportSectionReader::new(self.section(SectionId::Export))?;
        let exports = exports.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(exports.iter().find(|export| export.name == name).map(|export| export.index))
    }

    fn replace(&mut self, id: SectionId, contents: Vec<u8>) -> Result<()> {
        let found = self.sections.iter_mut().find(|section| section.0 == id as u8);
        found.with_context(|| format!("it has no {id:?} section"))?.1 = contents;
        Ok(())
    }

    fn append(&mut self, id: SectionId, item: &impl Encode) -> Result<()> {
        let (mut items, mut contents) = (self.section(id), Vec::new());
        (items.read_var_u32()? + 1).encode(&mut contents);
        contents.extend(items.read_bytes(items.bytes_remaining())?);
        item.encode(&mut contents);
        self.replace(id, contents)
    }
}
