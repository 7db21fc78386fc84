/**
 * Formats and pure state machines: Binary HTTP, HPKE, OHTTP, calls, pacing, the directory, tokens and A2A shapes.
 * Nothing here does I/O, and only `steps`, which paces large work, reads a clock.
 * Each part is imported by its own path, as in `@tacet/shared/call`.
 */
export { TacetError } from './errors/index.ts';
