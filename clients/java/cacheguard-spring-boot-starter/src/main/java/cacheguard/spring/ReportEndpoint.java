package cacheguard.spring;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.springframework.boot.actuate.endpoint.annotation.Endpoint;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;

/** Actuator's {@code cacheguard} endpoint, which serves the report as it stands now. */
@Endpoint(id = "cacheguard")
public final class ReportEndpoint {
    private final Report report;

    ReportEndpoint(Report report) {
        this.report = report;
    }

    /** One line for each manager and template, and for each cache that differs from its manager. */
    @ReadOperation
    public List<Map<String, Object>> report() {
        return report.findings().stream()
                .map(it -> Map.<String, Object>of(
                        "subject",
                        it.subject(),
                        "protected",
                        Objects.<Object>requireNonNullElse(it.isProtected(), "not known yet"),
                        "detail",
                        it.detail()))
                .toList();
    }
}
