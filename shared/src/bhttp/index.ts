/**
 * Binary HTTP (RFC 9292), whole or streamed. Runs in Node and in browsers.
 * An invalid message throws `MALFORMED`; a length past a limit throws `TOO_LARGE` as soon as it is declared.
 */
export { decodeRequest, decodeResponse, type Event, RequestDecoder, ResponseDecoder } from './decode.ts';
export * from './encode.ts';
export {
  type Fields,
  field,
  type Informational,
  type Request,
  type RequestHead,
  type Response,
  type ResponseHead,
} from './message.ts';
