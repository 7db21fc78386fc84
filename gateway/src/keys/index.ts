export * from './directory.ts';
export * from './ring.ts';
export { type HeldTokenKey, type HeldVoucherPeriod, readSchedule, retireKeys } from './schedule.ts';
