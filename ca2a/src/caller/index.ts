export { Caller, type CallerOptions, type DelegatedSend } from './caller.ts';
