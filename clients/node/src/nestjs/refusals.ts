// Answers a request whose read was refused: 503 with Retry-After, or 429 for a denied caller.

import { type ArgumentsHost, Catch, HttpException } from "@nestjs/common";
import { BaseExceptionFilter, type HttpAdapterHost } from "@nestjs/core";
import { Unavailable } from "../errors.js";

export function refusalException(
  refusal: Unavailable,
  host: ArgumentsHost,
  adapters: HttpAdapterHost | undefined,
): HttpException {
  if (refusal.retryMs >= 0 && host.getType() === "http") {
    const seconds = Math.max(1, Math.ceil(refusal.retryMs / 1000));
    adapters?.httpAdapter.setHeader(host.switchToHttp().getResponse(), "Retry-After", `${seconds}`);
  }
  return refusal.status === "denied"
    ? new HttpException("Too Many Requests", 429, { cause: refusal })
    : new HttpException("Service Unavailable", 503, { cause: refusal });
}

/** The module installs it for every route. */
@Catch(Unavailable)
export class UnavailableFilter extends BaseExceptionFilter<Unavailable | HttpException> {
  override catch(refusal: Unavailable, host: ArgumentsHost): void {
    if (host.getType() !== "http") throw refusal;
    super.catch(refusalException(refusal, host, this.httpAdapterHost), host);
  }
}
