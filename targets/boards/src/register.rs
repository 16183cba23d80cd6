//! Words at fixed addresses: the registers of peripherals, and flash.

#[derive(Clone, Copy)]
pub struct Register<T = u32>(*mut T);

impl<T: Copy> Register<T> {
    /// # Safety
    ///
    /// `address` must be that of a `T` in this board's memory map, and outside the memory that Rust uses.
    pub const unsafe fn at(address: u32) -> Self {
        Self(address as *mut T)
    }

    pub fn get(self) -> T {
        // SAFETY: `at` was promised a valid address.
        unsafe { self.0.read_volatile() }
    }

    pub fn set(self, value: T) {
        // SAFETY: as above, and no reference points there.
        unsafe { self.0.write_volatile(value) }
    }
}

/// Names registers by their addresses.
macro_rules! registers {
    ($($name:ident $(: $type:ty)? = $address:expr,)*) => {$(
        // SAFETY: each address is from the board's memory map.
        const $name: $crate::register::Register$(<$type>)? = unsafe { $crate::register::Register::at($address) };
    )*};
}
pub(crate) use registers;
