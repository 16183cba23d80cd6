/* The upper 128K of flash is the station's storage. */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 128K
  RAM : ORIGIN = 0x20000000, LENGTH = 16K
}
