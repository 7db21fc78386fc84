export { KeyLog } from './log.ts';
export * from './ring.ts';
export { type HeldTokenKey, type HeldVoucherPeriod, openSchedule, readSchedule, retireKeys } from './schedule.ts';
export { SealFolder } from './seals.ts';
