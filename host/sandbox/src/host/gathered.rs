//! Giving a batch's contents to a guest with one copy.
//!
//! The guest gets them as one list of bytes. In the host they often lie in pieces, as they do after a filter or behind a
//! crossing. wasmtime copies only from one slice, so the pieces would first have to be copied into a buffer.
//!
//! These traits' methods are outside wasmtime's documented API. They are the ones that its derive macros implement, and
//! a change to them stops the build.

use std::mem::MaybeUninit;

use headrace_core::Batch;
use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext,
};
use wasmtime::component::{ComponentType, Lower};
use wasmtime::{Result, ValRaw};

/// The bytes of the batch's contents end to end, as a `list<u8>`.
pub(super) struct Gathered(pub Batch);

impl Gathered {
    /// Copies the bytes into memory that the guest allocates, and returns their address and their length there.
    fn copy_into<T>(&self, guest: &mut LowerContext<'_, T>) -> Result<[u32; 2]> {
        let length = self.0.content_pieces().map(<[u8]>::len).sum();
        // This fails unless the guest's answer lies within its memory.
        let address = guest.realloc(0, 0, 1, length)?;
        let mut rest = &mut guest.as_slice_mut()[address..][..length];
        for piece in self.0.content_pieces() {
            rest.split_off_mut(..piece.len()).expect("they were measured").copy_from_slice(piece);
        }
        Ok([address.try_into()?, length.try_into()?])
    }
}

// SAFETY: the layout and the type check are those of a slice of bytes.
#[allow(unsafe_code)]
unsafe impl ComponentType for Gathered {
    type Lower = [ValRaw; 2];

    const ABI: CanonicalAbiInfo = <[u8]>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        <[u8]>::typecheck(ty, types)
    }
}

// SAFETY: both methods write all of a list's address and length, as those of a slice do.
#[allow(unsafe_code)]
unsafe impl Lower for Gathered {
    fn linear_lower_to_flat<T>(
        &self,
        guest: &mut LowerContext<'_, T>,
        _: InterfaceType,
        list: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        list.write(self.copy_into(guest)?.map(|number| ValRaw::i64(number.into())));
        Ok(())
    }

    fn linear_lower_to_memory<T>(
        &self,
        guest: &mut LowerContext<'_, T>,
        _: InterfaceType,
        offset: usize,
    ) -> Result<()> {
        let [address, length] = self.copy_into(guest)?;
        *guest.get(offset) = address.to_le_bytes();
        *guest.get(offset + 4) = length.to_le_bytes();
        Ok(())
    }
}
