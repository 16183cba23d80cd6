MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 16K
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .data : { *(.data*) } > RAM
  .bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
  /DISCARD/ : { *(.ARM.exidx*) }
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
ASSERT(SIZEOF(.data) == 0, "reset() copies no initialised data")
