/** When things leave. The client and the simulator run these same state machines. */

export * from './pacer.ts';
export * from './timing.ts';
