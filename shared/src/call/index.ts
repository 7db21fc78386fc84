/** A call: two byte streams carried as frames that are safe to repeat, reorder and lose. See specs/binding.md. */
export * from './carriers.ts';
export * from './client-call.ts';
export * from './frame.ts';
export * from './gateway-call.ts';
export * from './operations.ts';
export { MAY_HAVE_RUN, outcomeUnknown } from './patience.ts';
