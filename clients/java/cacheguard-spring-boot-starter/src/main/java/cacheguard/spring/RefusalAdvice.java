package cacheguard.spring;

import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import org.springframework.core.annotation.Order;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;

/** Answers a web request that was refused. It comes before advice without an order, which often catches everything. */
@ControllerAdvice
@Order(0)
final class RefusalAdvice {
    @ExceptionHandler(UnavailableException.class)
    ResponseEntity<Void> refuse(UnavailableException refusal) {
        ResponseEntity.BodyBuilder response = ResponseEntity.status(refusal.status() == ReadStatus.DENIED ? 429 : 503);
        refusal.retryAfter()
                .ifPresent(time -> response.header(
                        "Retry-After",
                        Long.toString(Math.max(1, time.plusMillis(999).toSeconds()))));
        return response.build();
    }
}
