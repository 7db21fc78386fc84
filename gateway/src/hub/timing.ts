/** A hub's timing, without sockets or keys, for the simulator. */
export { allowanceMs } from './fit.ts';
export { defaultHoldMs, LINK_RATE, LinkSchedule } from './schedule.ts';
