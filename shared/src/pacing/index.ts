/** When things leave. The client and the simulator run these same state machines. */

export * from './cover-pacer.ts';
export * from './interactive-pacer.ts';
export * from './pacer.ts';
